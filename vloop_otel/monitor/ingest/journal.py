"""Takes the journal's waiting events into the store, for commands on the machine that wrote them."""

import logging
from collections import Counter
from pathlib import Path
from typing import Final

from vloop_otel.journal.files import journal_folder
from vloop_otel.journal.reader import Drain
from vloop_otel.model.events import Event
from vloop_otel.model.units import counted
from vloop_otel.monitor.store import Store

log = logging.getLogger("vloop_otel")

_BATCH_BYTES: Final = 8 * 2**20
_said: set[str] = set()  # a server takes the journal every minute


def take_journal(store: Store, directory: Path) -> int:
    """Store what waits under `directory`, from live writers too, and give the number of events written.

    Files that are bound for a backend are copied and left for a shipper. If the store fails, the rest still waits.
    """
    admission, taken = None, 0
    changes = Counter[tuple[str, str]]()

    def deliver(events: list[Event]) -> None:
        # Most commands find nothing waiting, and these imports would be a quarter of their time.
        from vloop_otel.model.pricing import price
        from vloop_otel.monitor.ingest.admission import REFUSALS, Admission, describe_adjustment
        from vloop_otel.monitor.store.write import as_table

        nonlocal admission, taken
        for event in events:
            price(event)
        admission = admission or Admission(store)
        refused, adjusted = admission.write(as_table(events))
        taken += len(events) - len(refused)
        changes.update(("Refused", REFUSALS[cause]) for cause in refused.values())
        changes.update(("Changed", describe_adjustment(name)) for name in adjusted.values())

    folder = journal_folder(directory)
    try:
        notes = Drain(folder, "stored", deliver, batch_bytes=_BATCH_BYTES).run().notes
    except PermissionError as error:
        notes = {f"{folder} cannot be read ({error.strerror}); run as the user that wrote it"}
    for (what, why), count in changes.items():
        log.warning("%s %s: %s.", what, counted(count, "event"), why)
    for note in sorted(notes - _said):
        log.warning("%s.", note)
    _said.update(notes)
    return taken
