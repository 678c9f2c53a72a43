"""The server and the commands, in this process where a clock must be set, and in their own where it need not."""

import re
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import wait_until
from vloop_otel.monitor.server.app import create_app
from vloop_otel.monitor.server.listening import listen, local_url


@contextmanager
def served(monitor, **options):
    """A client of the monitor's web application. The test runs the rounds."""
    with listen("127.0.0.1", 0, None) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(monitor, **options), lifespan="off", log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=local_url(listener), verify=False, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def vloop_serve(folder, *args):
    """The real command. Yields the process, with its `url` and the path of its `log`."""
    log = folder / "serve.log"
    with log.open("w") as errors:
        command = [sys.executable, "-m", "vloop_otel.cli", "serve", "--port", "0", *args]
        process = subprocess.Popen(command, cwd=folder, stderr=errors)
    try:
        found = wait_until(
            lambda: re.search(r"Listening on (\S+),", log.read_text()) or process.poll() is not None, 120
        )
        assert process.poll() is None, log.read_text()
        process.url, process.log = found[1], log
        yield process
    finally:
        process.kill()
        process.wait()


def scrape(client):
    """Each sample's value, under its name and its labels' values in the order of their names.

    An empty environment is left out, as Prometheus leaves it out.
    """
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    samples = (sample for family in families for sample in family.samples)
    return {
        (
            each.name,
            *(value for name, value in sorted(each.labels.items()) if value or name != "environment"),
        ): each.value
        for each in samples
    }


def otlp(events):
    """The JSON export that carries these events."""
    kinds = {str: "stringValue", int: "intValue", float: "doubleValue", bool: "boolValue"}
    records = [
        {"attributes": [{"key": f"vloop.{key}", "value": {kinds[type(value)]: value}} for key, value in event.items()]}
        for event in events
    ]
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}
