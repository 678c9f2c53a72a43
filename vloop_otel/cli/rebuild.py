"""`vloop rebuild`."""

from dataclasses import asdict

from vloop_otel.cli.context import JsonOption, console, directory, note, print_json, progress, store_url
from vloop_otel.model.units import counted, listed, when


def rebuild(as_json: JsonOption = False) -> None:
    """Derive runs and rollups again from the stored events, as after damage to the store."""
    from vloop_otel.monitor.ingest.watermark import complete_until
    from vloop_otel.monitor.settings import load_settings
    from vloop_otel.monitor.store import open_store
    from vloop_otel.monitor.store.rebuild import rebuild

    settings = load_settings()
    with open_store(directory(), store_url()) as store, progress("Rebuilding") as advance:
        done = rebuild(store, complete_until(store), settings.abandon_after_s, advance)
    if as_json:
        print_json(asdict(done))
    else:
        console().print(f"Rebuilt the figures of {counted(done.runs, 'run')}.")
    if done.kept_before:
        note(f"Events before {when(done.kept_before)} have expired, so the rollups of that time were kept.")
    if done.lost_tables:
        note(f"Some rows of {listed(done.lost_tables)} may be lost for good. Only a backup can bring them back.")
    if "events" in done.lost_tables:
        note("Runs whose events are lost still count, but `show`, `export`, `advise` and `compare` miss their steps.")
