"""Short ways to write many runs."""

import itertools

from tests.monitor.store.histories import Run

_ids = itertools.count()


def new_run(**start):
    return Run(f"run-{next(_ids)}", **start)


def played(story, *, outcome=None, generate=None, check=None, **start):
    """One attempt for each letter: `+` passes, and any other is the reason for a rejection."""
    run = new_run(**start)
    for letter in story:
        run.generate(**generate or {})
        if letter == "+":
            run.accept(**check or {})
        else:
            run.reject(letter, **check or {})
    return run.end(outcome or ("accepted" if story.endswith("+") else "exhausted"))


def many(stories, **options):
    """For each story, as many runs as it maps to."""
    return [played(story, **options) for story, count in stories.items() for _ in range(count)]
