"""Decorated steps that do as they are told, and a clock that moves only when it is moved."""

import time

import vloop_otel as vloop


class Clock:
    def __init__(self):
        self.now = float(int(time.time()) - 600)

    def __call__(self):
        return self.now


def obey(outcome):
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


@vloop.generate
def write(candidate):
    return obey(candidate)


@vloop.verify
def is_good(candidate):
    return candidate == "good"


def check(verdict, /, *candidate, stage="tests", **options):
    """One check of the candidate, if one is given, that returns or raises `verdict`."""
    return vloop.verify(lambda *_: obey(verdict), stage=stage, **options)(*candidate)


def events(seen, kind):
    return [event for event in seen.events if event["kind"] == kind]


def only(items):
    (item,) = items
    return item
