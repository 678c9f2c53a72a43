"""The causes of runs whose events have expired, of which only the rollups are left."""

from dataclasses import replace

from vloop_otel.model.units import DAY
from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.retention import horizon
from vloop_otel.monitor.store.rollups import ROLLUPS, Rollup
from vloop_otel.reasons.version import PREFIX, STAMP

_AT_ONCE = 7 * DAY  # few enough rows for one block, so that old and new rows change places at once
# An id is renamed if all its rejections that could be read again went to one cause.
_RENAMED = f"""
SELECT toString(loop) AS name, former, any(fingerprint) AS cause, max(template) AS words FROM causes
WHERE former != '{STAMP}' AND fingerprint != ''
    AND (loop, former) NOT IN (SELECT loop, fingerprint FROM reasons_1h FINAL WHERE started >= $cut)
    AND (loop, former) NOT IN (SELECT loop, fingerprint FROM causes)
GROUP BY loop, former HAVING uniqExact(fingerprint) = 1
"""


def note_unsure(store: Store) -> None:
    if cut := horizon(store):
        store.execute(
            f"""INSERT INTO causes (loop, former, seen_at) SELECT loop, fingerprint, max(started) FROM reasons_1h FINAL
            WHERE started < toDateTime({cut}) AND startsWith(fingerprint, '{PREFIX}') GROUP BY loop, fingerprint"""
        )


def rename(store: Store) -> None:
    """The rollups must be up to date."""
    if not (cut := horizon(store)):
        return
    renamed = _RENAMED.replace("$cut", f"toDateTime({cut})")
    old = f"started < toDateTime({cut})"
    formers = f"{old} AND (loop, fingerprint) IN (SELECT name, former FROM ({renamed}))"
    both = f"{old} AND (loop, fingerprint) IN (SELECT name, arrayJoin([former, cause]) FROM ({renamed}))"
    for rollup in (rollup for rollup in ROLLUPS.values() if "fingerprint" in rollup.keys):
        weeks = f"SELECT DISTINCT intDiv(toUInt32(slot), {_AT_ONCE}) AS nth FROM {rollup.table} FINAL WHERE {formers}"
        for start in (row["nth"] * _AT_ONCE for row in store.rows(weeks)):
            scope = f"{both} AND slot >= toDateTime({start}) AND slot < toDateTime({start + _AT_ONCE})"
            store.execute(_renaming(rollup, renamed).rewrite(scope, scope), revision=store.revision())


def _renaming(rollup: Rollup, renamed: str) -> Rollup:
    """The sums of the rollup's own rows, under their new ids."""
    same = rollup.coarser(rollup.table, "")
    return replace(
        same,
        keys=same.keys | {"fingerprint": "if(cause = '', fingerprint, cause)"},
        measures=same.measures | {"template": "min(if(cause = '' OR template = '', template, words))"},
        source=f"{same.source} LEFT JOIN ({renamed}) AS renamed ON loop = name AND fingerprint = former",
    )
