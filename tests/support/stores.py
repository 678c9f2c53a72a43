"""Stores for tests: embedded, behind HTTP, and filled by the demo."""

import os
import pickle
import shutil
import subprocess
import sys
import uuid
from contextlib import suppress
from functools import cache
from unittest import mock
from urllib.parse import urlsplit

import pytest

from tests.support.needs import ROOT

OLDER_ENGINE = os.environ.get("VLOOP_TEST_ENGINE")  # see older_engine/


class HttpClickHouse:
    """chdb behind an HTTP front in a process of its own. After `stop`, `start` brings the same data back."""

    def __init__(self, folder, python=None):
        self.folder, self.port, self.python = folder, 0, python or OLDER_ENGINE or sys.executable
        self.start()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/vloop"

    def start(self):
        command = [self.python, "-E", "-m", "tests.support.http_front", str(self.folder), str(self.port)]
        self.process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE)
        self.port = int(self.process.stdout.readline())

    def stop(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


@pytest.fixture(scope="session", autouse=True)
def _older_engine(tmp_path_factory):
    if not OLDER_ENGINE:
        yield
        return
    from tests.support import older_engine

    server = HttpClickHouse(tmp_path_factory.mktemp("older") / "clickhouse")
    os.environ.update(older_engine.environment(server.port))
    older_engine.redirect()
    yield
    server.stop()


@cache
def _migrated(parent):
    parent.mkdir()
    env = {name: value for name, value in os.environ.items() if not name.startswith("VLOOP_")}
    command = [sys.executable, "-m", "vloop_otel.cli", "sql", "SELECT 1"]
    subprocess.run(command, cwd=parent, env=env, check=True, capture_output=True)
    return parent / ".vloop/store"


@pytest.fixture(scope="module", autouse=True)
def copied_stores(tmp_path_factory):
    """In this process a new store is a copy of an empty one, which takes an eighth of the time of its migrations."""
    if OLDER_ENGINE or not (module := sys.modules.get("vloop_otel.monitor.store")):
        yield
        return
    open_embedded = module.open_embedded

    def from_a_copy(directory, **options):
        if not os.path.exists(directory / "store"):
            with suppress(OSError):  # the product says what is wrong with the folder
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                shutil.copytree(
                    _migrated(tmp_path_factory.getbasetemp() / "migrated"), directory / "store", symlinks=True
                )
        return open_embedded(directory, **options)

    with mock.patch.object(module, "open_embedded", from_a_copy):
        yield


def client_of(directory):
    """A plain clickhouse-connect client on the store in `directory`, and the name of the store's database."""
    import clickhouse_connect

    folder = directory.resolve() / "store"
    if not OLDER_ENGINE:
        return clickhouse_connect.get_client(interface="chdb", path=str(folder)), "vloop"
    from tests.support import older_engine

    client = older_engine.connect(folder)
    database, client.database = client.database, None
    return client, database


def empty(store):
    """Remove every row, which takes a tenth of the time of opening a store."""
    tables = "SELECT name FROM system.tables WHERE database = currentDatabase() AND total_rows AND name != 'migrations'"
    for table in store.rows(f"{tables} AND engine LIKE '%MergeTree'"):
        store.execute(f"TRUNCATE TABLE {table['name']}")
    return store


@pytest.fixture
def http_clickhouse(tmp_path):
    """A server for this test alone, which it may stop and start."""
    server = HttpClickHouse(tmp_path / "clickhouse")
    yield server
    server.stop()


@pytest.fixture(scope="session")
def _server_url(tmp_path_factory):
    if url := os.environ.get("VLOOP_TEST_CLICKHOUSE_URL"):
        yield url
        return
    server = HttpClickHouse(tmp_path_factory.mktemp("clickhouse"))
    yield server.url
    server.stop()


@pytest.fixture
def remote_url(_server_url):
    """The URL of a new database: on the server in VLOOP_TEST_CLICKHOUSE_URL, or else on the HTTP front."""
    from vloop_otel.monitor.store.remote import open_remote

    database = f"vloop_test_{uuid.uuid4().hex}"
    url = urlsplit(_server_url)._replace(path=f"/{database}").geturl()
    yield url
    with open_remote(url) as store:
        store.execute(f"DROP DATABASE {database}" + f" ON CLUSTER `{store.cluster}`" * bool(store.cluster))


@pytest.fixture
def store(tmp_path):
    """An empty embedded store. chdb opens one folder at a time, so close it before a command uses that folder."""
    from vloop_otel.monitor.store import open_store

    with open_store(tmp_path / "vloop") as opened:
        yield opened


@pytest.fixture(scope="module")
def module_store(tmp_path_factory):
    """One embedded store for a whole test module, since making one takes far longer than emptying it."""
    from vloop_otel.monitor.store import open_store

    with open_store(tmp_path_factory.mktemp("store")) as opened:
        yield opened


@pytest.fixture
def empty_store(module_store):
    """The module's store, emptied. While it is open, this process can open no other embedded store."""
    return empty(module_store)


@pytest.fixture(params=["embedded", "http"])
def any_store(request, tmp_path):
    """An empty store, once embedded and once through clickhouse-connect's HTTP client."""
    from vloop_otel.monitor.store import open_store

    url = request.getfixturevalue("remote_url") if request.param == "http" else None
    with open_store(tmp_path / "vloop", url) as opened:
        yield opened


@pytest.fixture(scope="session")
def played_demo(tmp_path_factory):
    """The folder of one `vloop demo`, and the command's result. Workers share it, so do not change the folder."""
    from filelock import FileLock

    from tests.support.commands import vloop

    own = tmp_path_factory.getbasetemp()
    parent = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "demo"
    parent.mkdir(exist_ok=True)
    with FileLock(parent / "lock"):
        if not (result := parent / "result.pickle").exists():
            result.write_bytes(pickle.dumps(vloop(parent, "demo")))
    return parent / "vloop-demo", pickle.loads(result.read_bytes())


@pytest.fixture(scope="session")
def demo_folder(played_demo, tmp_path_factory):
    """A copy of the demo's VLOOP_DIR, shared by all tests."""
    return shutil.copytree(played_demo[0], tmp_path_factory.mktemp("demo-copy") / "vloop", symlinks=True)
