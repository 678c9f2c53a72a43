"""How well fingerprints group rejections, and what describing one costs.

    python benchmarks/fingerprints.py [FILE ...]

Each FILE holds JSON lines with `text` and `cause`. The default, reasons.jsonl, is the output of real verifiers on
generated bad inputs, model-labelled by construction.
"""

import json
import re
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

from vloop_otel.reasons.describe import describe
from vloop_otel.reasons.fingerprint import fingerprint

CORPUS = Path(__file__).with_name("reasons.jsonl")
GROUPINGS = {
    "exact text": str,
    "mask numbers and paths": lambda text: re.sub(r"(/[\w.-]+)+|\d+|[\s^~]+", "#", text),
    "mask quotations too": lambda text: re.sub(r"""(/[\w.-]+)+|\d+|[\s^~]+|'[^']*'|"[^"]*\"""", "#", text),
    "vloop-otel": lambda text: fingerprint(text).id,
}
SHAPES = {
    "one line, numbers differ": "total {0} does not match the sum of line items {0}.10",
    "one line, quoted values differ": "field 'qty' has invalid value 'x{0}' in row {0}",
    "pydantic error": "1 validation error for Order\namount\n  Input should be greater than 0 "
    "[type=greater_than, input_value=-{0}, input_type=int]",
}


def pairwise_scores(rows, group):
    """Precision, recall and F1 over all pairs of messages."""

    def pairs(keys):
        return sum(count * (count - 1) // 2 for count in Counter(keys).values())

    groups, causes = [group(row["text"]) for row in rows], [row["cause"] for row in rows]
    right, claimed, wanted = pairs(zip(groups, causes, strict=True)), pairs(groups), pairs(causes)
    return right / max(claimed, 1), right / wanted, 2 * right / (claimed + wanted)


def read(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def seconds_each(texts):
    start = time.process_time()
    for text in texts:
        describe(text)
    return (time.process_time() - start) / len(texts)


def main():
    rows = [row for path in sys.argv[1:] or [CORPUS] for row in read(Path(path))]
    print(f"{len(rows)} messages, {len({row['cause'] for row in rows})} causes")
    for name, group in GROUPINGS.items():
        print("{:32} precision {:.3f}  recall {:.3f}  F1 {:.3f}".format(name, *pairwise_scores(rows, group)))
    print("\nCPU to fingerprint, sign, scrub and cut one reason")
    for name, shape in SHAPES.items():
        rounds = [[shape.format(start + n) for n in range(2000)] for start in range(1000, 19_000, 2000)]
        print(f"{name:32} {statistics.median(map(seconds_each, rounds)) * 1e6:10.1f} µs")
    print(f"{'mean of the messages above':32} {seconds_each([row['text'] for row in rows]) * 1e6:10.1f} µs")
    line = "2025-03-01 10:00:00 INFO step 12 of /tmp/build/main.c is done\n"
    for size in (10**4, 10**5, 10**6, 10**8):
        print(f"{f'log of {size:,} characters':32} {seconds_each([line * (size // len(line))]) * 1e3:10.1f} ms")


if __name__ == "__main__":
    main()
