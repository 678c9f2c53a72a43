"""One answer, in plain words."""

from dataclasses import dataclass
from typing import Literal

Topic = Literal["budget", "repeats", "feedback", "asymmetry", "wall", "candidates", "independence", "labels"]
Level = Literal["warning", "suggestion", "note"]

ENOUGH = 30  # runs, checks or labels below which nothing is recommended


@dataclass(frozen=True)
class Finding:
    """The texts quote users' text: escape them."""

    topic: Topic
    level: Level
    headline: str
    detail: str


def quoted(text: str, longest: int = 100) -> str:
    text = " ".join(text.split())
    return f'"{text}"' if len(text) <= longest else f'"{text[: longest - 3]}..."'
