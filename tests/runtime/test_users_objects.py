"""What passes through a step is the user's: it is not changed, used up, or kept alive."""

import pickle
import weakref
from collections import UserDict

import pytest

import vloop_otel as vloop
from tests.support.loops import check, events, obey, only, write


class TokenStream:
    def __init__(self, iterator):
        self._iterator = iterator

    def __iter__(self):
        return self

    def __next__(self):
        return next(self._iterator)

    def close(self):
        pass


@pytest.mark.parametrize("source", [iter, lambda text: (letter for letter in text)])
def test_an_iterator_of_the_users_own_is_left_as_it_is_whatever_its_name(source, seen):
    stream = TokenStream(source("abc"))
    before = dict(vars(stream))
    with vloop.run("sql"):
        assert write(stream) is stream
    assert (type(stream), vars(stream)) == (TokenStream, before)
    assert list(pickle.loads(pickle.dumps(stream)) if source is iter else stream) == ["a", "b", "c"]
    assert len(events(seen, "generate")) == 1


def test_an_iterator_is_not_used_up_to_find_its_candidates(seen):
    with vloop.run("sql"):
        assert list(vloop.generate(obey, candidates=lambda result: result)(iter("abc"))) == ["a", "b", "c"]


class Filling(UserDict):
    def __missing__(self, key):
        self[key] = None


def test_a_mapping_that_fills_itself_gains_no_key(seen):
    with vloop.run("sql"):
        assert check(write(Filling(ok=True))) == {"ok": True}


class Sandbox:
    pass


def test_a_candidate_is_freed_when_the_program_drops_it(seen):
    with vloop.run("sql"):
        sandbox = write(Sandbox())
        check(False, sandbox)
        alive = weakref.ref(sandbox)
        del sandbox
        assert alive() is None


def test_the_locals_of_a_failed_step_are_freed_and_its_failure_is_still_the_runs(seen):
    alive = weakref.WeakSet()

    @vloop.generate
    def out_of_memory():
        alive.add(_sandbox := Sandbox())
        raise MemoryError

    def work():
        try:
            out_of_memory()
        except MemoryError:
            assert alive
        assert not alive
        with vloop.current_run().attempt():
            check(False, write("a"))
            out_of_memory()

    with pytest.raises(MemoryError):
        vloop.loop(work)()
    assert only(seen.runs).outcome == "error"
