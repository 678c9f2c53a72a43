"""Takes the journal's waiting events into the store, for commands on the machine that wrote them."""

import logging
from pathlib import Path
from typing import Final

from vloop_otel.journal.files import journal_folder
from vloop_otel.journal.reader import Drain
from vloop_otel.model.events import Event
from vloop_otel.model.pricing import price
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.retention import horizon
from vloop_otel.monitor.store.write import write_events

log = logging.getLogger("vloop_otel")

_BATCH_BYTES: Final = 8 * 2**20
_said: set[str] = set()  # a server takes the journal every minute


def take_journal(store: Store, directory: Path) -> int:
    """Store what waits under `directory`, from live writers too, and give the number of events written.

    Files that are bound for a backend are copied and left for a shipper. If the store fails, the rest still waits.
    """
    taken = late = 0

    def deliver(events: list[Event]) -> None:
        nonlocal taken, late
        for event in events:
            price(event)
        write_events(store, events)
        taken += len(events)
        if cut := horizon(store) * 10**9:
            late += sum(event.get("started_at", cut) < cut for event in events)

    folder = journal_folder(directory)
    try:
        notes = Drain(folder, "stored", deliver, batch_bytes=_BATCH_BYTES).run().notes
    except PermissionError as error:
        notes = {f"{folder} cannot be read ({error.strerror}); run as the user that wrote it"}
    if late:
        log.warning("%d events are of runs older than the store's retention, so they are not counted.", late)
    for note in sorted(notes - _said):
        log.warning("%s.", note)
    _said.update(notes)
    return taken
