"""What a reading command gets, from the store or from a server."""

from dataclasses import dataclass, field
from typing import Any

FROM_COMMAND = "Vloop-Command"  # a request with this header gets the whole `Answer`, and not just its document
ROW_COUNT = "Vloop-Rows"  # a header of an export


@dataclass(frozen=True)
class Answer:
    document: dict[str, Any]  # what --json prints
    hints: list[str] = field(default_factory=list)  # for standard error
    shown: dict[str, Any] = field(default_factory=dict)  # what else the text form needs


def why(step: dict[str, Any]) -> str:
    """As much of the cause of a run's step as content capture kept."""
    kept: str = step["reason"] or step["template"] or step["error"]
    return kept or ("(no reason kept)" if step["verdict"] == "rejected" else "")
