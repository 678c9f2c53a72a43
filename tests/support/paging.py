"""Stand-ins for paging services, and alerts to send them."""

import socket
import threading
import time
from contextlib import ExitStack

import pytest

from tests.support.http import MockServer

NOW = 1_790_000_400
ROUTING_KEY = "0123456789abcdef0123456789abcdef"
KINDS = ("alertmanager", "pagerduty", "slack", "webhook")
_OPEN = ("[PAGE]", "[TICKET]")


class Service(MockServer):
    """Answers from `script`, and then with `usual`, as soon as `answering` is set."""

    def __init__(self):
        super().__init__()
        self.usual, self.answering = (200, {}, "ok"), threading.Event()
        self.answering.set()

    def respond(self, request):
        self.answering.wait()
        return self.usual

    def stop(self):
        self.answering.set()
        super().stop()

    @property
    def bodies(self):
        return [request.json() for request in self.requests]

    @property
    def taken(self):
        return [request.json() for request in self.accepted]

    def statuses(self):
        """Whether each message that it took said firing or resolved, whichever service it stands for."""
        return [_status(body) for body in self.taken]


@pytest.fixture
def new_service():
    with ExitStack() as started:
        yield lambda: started.enter_context(Service())


@pytest.fixture
def service(new_service):
    return new_service()


def _status(body):
    if isinstance(body, list):
        firing = body[0]["endsAt"] > time.strftime("%Y-%m-%dT%H", time.gmtime(NOW + 86400))
    else:
        firing = "trigger" in body.values() or "firing" in body.values() or body.get("text", "").startswith(_OPEN)
    return "firing" if firing else "resolved"


def notifier(kind, url, **options):
    return {"type": kind, "url": url, **({"routing_key": ROUTING_KEY} if kind == "pagerduty" else {}), **options}


def pager(waits=None, public_url=None, **notifiers):
    """A pager that notes its waits in `waits` instead of sleeping."""
    from vloop_otel.monitor.alerts.incident import Links
    from vloop_otel.monitor.notify.pager import Pager
    from vloop_otel.monitor.notify.services import build_notifiers
    from vloop_otel.monitor.settings import Settings

    options = Settings.model_validate({"notifiers": notifiers}).notifiers
    return Pager(build_notifiers(options, Links(public_url)), ([] if waits is None else waits).append)


def page(sender, store, folder, now):
    """One round of every notifier."""
    sender.start(lambda each: sender.notify(each, store, folder, lambda: now))
    if error := sender.collect(block=True):
        raise error


def alert(name="AttemptsDrift", **fields):
    usual = {
        "loop": "migration",
        "severity": "page",
        "fired_at": NOW,
        "since": NOW - 600,
        "summary": "migration: 1.3 to 2.9",
    }
    from vloop_otel.monitor.alerts.alert import Alert  # the frameworks' environments have no store

    return Alert(name=name, **usual | fields)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
