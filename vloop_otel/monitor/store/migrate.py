"""Numbered migrations. Every statement can be run twice, so an interrupted or concurrent upgrade is harmless."""

import re
from importlib.resources import files
from string import Template

from vloop_otel.model.errors import InputError
from vloop_otel.model.events import RANGES
from vloop_otel.monitor.store.cluster import on_cluster
from vloop_otel.monitor.store.connection import Store

IN_RANGE = {f"{field}_in_range": f"({allowed.sql(field)})" for field, allowed in RANGES.items()}

_GRAINS = {"grain": ("1m", "1h"), "every_grain": ("1m", "1h", "1d", "1d_split")}

_LEDGER = """
CREATE TABLE IF NOT EXISTS migrations
(
    version UInt32,
    applied_at DateTime('UTC') DEFAULT now()
)
ENGINE = ReplacingMergeTree
ORDER BY version
"""


def migrations() -> dict[int, list[str]]:
    """The statements of each schema version, in order. One that names a key of `_GRAINS` is run for each of those."""
    found = {}
    for file in sorted((files(__package__) / "migrations").iterdir(), key=lambda file: file.name):
        text = re.sub(r"\s*--.*", "", file.read_text(encoding="utf-8"))
        found[int(file.name[:4])] = [
            Template(statement).safe_substitute(IN_RANGE | dict.fromkeys(_GRAINS, grain))
            for statement in filter(None, map(str.strip, text.split(";")))
            for grain in next((grains for key, grains in _GRAINS.items() if f"${key}" in statement), ("",))
        ]
    return found


def migrate(store: Store) -> None:
    known = migrations()
    applied: set[int] = set()
    if store.value("EXISTS TABLE migrations"):
        applied = {row["version"] for row in store.rows("SELECT version FROM migrations")}
    if max(applied, default=0) > max(known):
        raise InputError(
            f"The store at {store.description} has schema version {max(applied)}, and this vloop knows versions up to "
            f"{max(known)}. It was left untouched. Upgrade with: pip install --upgrade vloop-otel"
        )
    if not applied:
        _run(store, [_LEDGER.strip()])
    for version in sorted(known.keys() - applied):
        _run(store, known[version])
        store.execute(f"INSERT INTO migrations (version) SELECT {version}")


def _run(store: Store, statements: list[str]) -> None:
    for statement in statements:
        if not _has_longer_key(store, statement):
            for each in on_cluster([statement], store.cluster) if store.cluster else [statement]:
                store.execute(each)


def _has_longer_key(store: Store, statement: str) -> bool:
    """Whether this lengthens a sort key and has run before. Again, it would undo what a later migration added."""
    found = re.fullmatch(r"ALTER TABLE (\w+)\s.*MODIFY ORDER BY \(.*\b(\w+)\)", statement, re.DOTALL)
    return found is not None and found[2] in {row["name"] for row in store.rows(f"DESCRIBE {found[1]}")}
