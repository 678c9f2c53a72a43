"""What has become of former fingerprints, for those who read the store."""

from collections import defaultdict
from dataclasses import dataclass, field

from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.selection import text_sql
from vloop_otel.reasons.version import STAMP


@dataclass
class Lineage:
    """Of one loop."""

    successors: dict[str, set[str]] = field(default_factory=dict)
    # With rejections that today's rules may give another cause, and when the last of them came.
    unsure: dict[str, float] = field(default_factory=dict)
    sent: dict[str, float] = field(default_factory=dict)  # by up-to-date senders, and since when


_RECENT = f"""
SELECT loop, former, fingerprint, toUInt32(seen_at) AS at FROM causes FINAL WHERE if(former = '{STAMP}',
    loop IN (SELECT loop FROM causes WHERE fingerprint = '' AND seen_at >= {{since:UInt32}}),
    seen_at >= {{since:UInt32}})
"""


def read_lineages(store: Store, since: float) -> dict[str, Lineage]:
    """For each loop, of the fingerprints that were still in use at `since`."""
    found: dict[str, Lineage] = defaultdict(Lineage)
    for row in store.rows(_RECENT, since=max(int(since), 0)):
        lineage = found[row["loop"]]
        if row["former"] == STAMP:
            lineage.sent[row["fingerprint"]] = row["at"]
        elif row["fingerprint"]:
            lineage.successors.setdefault(row["former"], set()).add(row["fingerprint"])
        else:
            lineage.unsure[row["former"]] = row["at"]
    return found


def ids_of(fingerprint: str) -> str:
    """An SQL array of a fingerprint and of those that its rejections have now, so that old links keep working."""
    given = text_sql(fingerprint)
    successors = f"SELECT groupArray(fingerprint) FROM causes WHERE former = {given} AND fingerprint != ''"
    return f"arrayPushBack(({successors}), {given})"
