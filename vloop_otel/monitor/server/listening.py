"""Runs the web application and the monitor's rounds in one process, from the first socket to a clean stop."""

import errno
import ipaddress
import logging
import os
import signal
import socket
import threading

import uvicorn
from fastapi import FastAPI

from vloop_otel.model.errors import InputError, StoreUnavailableError
from vloop_otel.monitor.server.monitor import Monitor

log = logging.getLogger("vloop_otel")

FIRST_ROUND_S = 5  # requests queue this long for the first evaluation, so that the first scrape shows alerts
DRAIN_S = 10  # at a stop: for requests under way, and then again for the round and for reads


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Judged by the address that `host` resolves to, before anything is bound."""
    try:
        found = socket.getaddrinfo(host.strip("[]") or "0.0.0.0", port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(f"--host {host} is not an address or a name that resolves. Try 127.0.0.1.") from None
    family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    if not (token or ipaddress.ip_address(address[0]).is_loopback):
        raise InputError(
            f"Listening on {host} lets other machines in, so it needs a token. Set VLOOP_TOKEN to a long random "
            "string (openssl rand -hex 32), and VLOOP_INGEST_TOKEN to another, which applications then send with."
        )
    try:
        listener = socket.create_server(address, family=family, backlog=2048, dualstack_ipv6=address[0] == "::")
    except OSError as error:
        busy = error.errno == errno.EADDRINUSE
        advice = "Stop the Collector or `vloop serve` that has it, or give" if busy else "Give another --host or"
        reason = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on {host} port {port}: {reason}. {advice} another --port.") from None
    # Connections inherit this, and asyncio would not set it on them. Without it, a reply waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(app: FastAPI, listener: socket.socket, monitor: Monitor, interval_s: float) -> None:
    """Returns after SIGINT or SIGTERM, once requests under way are answered and the store is closed."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than a load balancer's or a scraper's idle time
        timeout_graceful_shutdown=DRAIN_S,
    )
    server = uvicorn.Server(config)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)  # uvicorn raises the signal again once it has stopped
    rounds = threading.Thread(target=monitor.run, args=(interval_s,), name="vloop-monitor", daemon=True)
    rounds.start()
    try:
        monitor.evaluated.wait(FIRST_ROUND_S)
        if monitor.error and not (monitor.ready or isinstance(monitor.error, StoreUnavailableError)):
            raise monitor.error  # such as a wrong password or a newer schema, which waiting will not fix
        server.run([listener])
    finally:
        monitor.stop()
        rounds.join(DRAIN_S)
    if rounds.is_alive() or not app.state.backend.drain(DRAIN_S):
        # Closing the embedded store under a running query would crash. The next start repeats the round.
        log.warning("Stopped in the middle of a round or a read. Nothing is lost.")
        os._exit(0)
    monitor.store.close()
    log.info("Stopped.")
