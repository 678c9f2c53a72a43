"""Stand-ins for remote services, and alerts to tell them of."""

import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.incident import Links
from vloop_otel.monitor.notify.pager import Pager
from vloop_otel.monitor.notify.services import build_notifiers
from vloop_otel.monitor.settings import Settings

NOW = 1_790_000_400
ROUTING_KEY = "0123456789abcdef0123456789abcdef"
KINDS = ("alertmanager", "pagerduty", "slack", "webhook")


class Service:
    """Answers with each of `replies` in turn, and then with `usual`. A reply is a status, headers and a body."""

    def __init__(self):
        self.replies, self.usual = [], (200, {}, "ok")
        self.bodies, self.taken, self.paths, self.headers = [], [], [], []
        self.answering = threading.Event()
        self.answering.set()
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])) or "null")
                status, headers, text = service.replies.pop(0) if service.replies else service.usual
                service.bodies.append(body)
                service.paths.append(self.path)
                service.headers.append(self.headers)
                service.answering.wait()
                if status < 300:
                    service.taken.append(body)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(text.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def statuses(self):
        """Whether each message that it took said firing or resolved, whichever service it stands for."""
        return [_status(body) for body in self.taken]


def _status(body):
    if isinstance(body, list):
        firing = body[0]["endsAt"] > time.strftime("%Y-%m-%dT%H", time.gmtime(NOW + 86400))
    else:
        firing = "trigger" in body.values() or "firing" in body.values() or body.get("text", "").startswith("[PAGE]")
    return "firing" if firing else "resolved"


def notifier(kind, url, **options):
    return {"type": kind, "url": url, **({"routing_key": ROUTING_KEY} if kind == "pagerduty" else {}), **options}


def pager(waits=None, public_url=None, **notifiers):
    """A pager that notes its waits in `waits` instead of sleeping."""
    options = Settings.model_validate({"notifiers": notifiers}).notifiers
    return Pager(build_notifiers(options, Links(public_url)), ([] if waits is None else waits).append)


def alert(name="AttemptsDrift", **fields):
    usual = {
        "loop": "migration",
        "severity": "page",
        "fired_at": NOW,
        "since": NOW - 600,
        "summary": "migration: 1.3 to 2.9",
    }
    return Alert(name=name, **usual | fields)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
