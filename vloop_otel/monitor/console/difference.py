"""What changed from one candidate to the next."""

import re
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

CONTEXT_LINES = 3
MOST_PIECES = 600  # lines or words on a side. Matching takes up to their square in time.
_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)


class Piece(NamedTuple):
    change: Literal["same", "removed", "added", "skipped"]
    text: str


def difference(old: str, new: str) -> list[Piece]:
    """By line, and by word where one line took the place of another. Long unchanged stretches are `skipped`."""
    pieces: list[Piece] = []
    for same, before, after in _blocks(old.splitlines(keepends=True), new.splitlines(keepends=True)):
        if same and len(before) > 2 * CONTEXT_LINES + 1:
            head, tail = "".join(before[:CONTEXT_LINES]), "".join(before[-CONTEXT_LINES:])
            skipped = f"{len(before) - 2 * CONTEXT_LINES:,} lines are the same"
            pieces += [Piece("same", head), Piece("skipped", skipped), Piece("same", tail)]
        elif not same and len(before) == len(after) == 1:
            for block in _blocks(_WORD.findall(before[0]), _WORD.findall(after[0])):
                pieces += _pieces(*block)
        else:
            pieces += _pieces(same, before, after)
    return pieces


def _pieces(same: bool, before: list[str], after: list[str]) -> list[Piece]:
    both = (
        [Piece("same", "".join(before))]
        if same
        else [Piece("removed", "".join(before)), Piece("added", "".join(after))]
    )
    return [piece for piece in both if piece.text]


def _blocks(old: list[str], new: list[str]) -> list[tuple[bool, list[str], list[str]]]:
    """Stretches, and whether each is the same on both sides. A middle that is too long to match counts as replaced."""
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    before, after = old[head : len(old) - tail], new[head : len(new) - tail]
    middle = [(False, before, after)]
    if max(len(before), len(after)) <= MOST_PIECES:
        codes = SequenceMatcher(None, before, after).get_opcodes()
        middle = [(code == "equal", before[a:b], after[c:d]) for code, a, b, c, d in codes]
    return [(True, old[:head], []), *middle, (True, old[len(old) - tail :], [])]


def _shared(old: list[str], new: list[str]) -> int:
    return next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
