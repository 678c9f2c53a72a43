"""Whatever is decorated works as it did, and is counted once for each call."""

import asyncio
import functools
import gc
import inspect
import pickle
import subprocess
import sys
import weakref

import pytest

import vloop_otel as vloop
from tests.support import loops
from tests.support.loops import events, only
from tests.support.needs import ROOT


class Writer:
    def __init__(self):
        self.calls = 0

    def __call__(self, text):
        self.calls += 1
        return text

    @vloop.generate
    def method(self, text):
        return text

    @vloop.generate
    @staticmethod
    def over_static(text):
        return text

    @staticmethod
    @vloop.generate
    def under_static(text):
        return text

    @vloop.generate
    @classmethod
    def over_class(cls, text):
        return text if cls is Writer else None

    @classmethod
    @vloop.generate
    def under_class(cls, text):
        return text if cls is Writer else None

    held_object = vloop.generate(functools.partial(loops.obey))
    borrowed = vloop.generate(lambda self, text: text)


class AsyncWriter:
    async def __call__(self, text):
        return text


async def later(text):
    await asyncio.sleep(0)
    return text


SYNCHRONOUS = {
    "function": loops.write,
    "plain wrapper": vloop.generate(loops.obey),
    "with options": vloop.generate(model="m")(loops.obey),
    "builtin": vloop.generate(str),
    "partial": vloop.generate(functools.partial(max, "")),
    "object": vloop.generate(Writer()),
    "bound method": vloop.generate(Writer().__call__),
    "cached": vloop.generate(functools.cache(loops.obey)),
    **{name: getattr(Writer(), name) for name in vars(Writer) if not name.startswith("_")},
}


@pytest.mark.parametrize("kind", SYNCHRONOUS)
def test_any_callable_returns_its_own_result_and_makes_one_candidate(kind, seen):
    text = "SELECT " + str(id(seen))
    with vloop.run("sql"):
        assert SYNCHRONOUS[kind](text) is text
    assert only(events(seen, "generate"))["candidate_sha"]


@pytest.mark.parametrize("target", [later, functools.partial(later), AsyncWriter(), lambda text: later(text)])
def test_a_step_that_is_awaited_covers_the_wait(target, seen, clock):
    async def main():
        async with vloop.run("sql"):
            task = asyncio.create_task(vloop.generate(target)("x"))
            await asyncio.sleep(0)
            clock.now += 2
            return await task

    assert asyncio.run(main()) == "x"
    assert only(events(seen, "generate"))["duration_s"] == (0 if isinstance(target, AsyncWriter) else 2)


def chunks(text):
    yield text


async def async_chunks(text):
    yield text


@pytest.mark.parametrize("decorator", [vloop.loop, vloop.generate, vloop.verify])
@pytest.mark.parametrize("target", [loops.obey, later, chunks, async_chunks, functools.partial(later, text="x")])
def test_inspection_sees_the_same_signature_and_kind(decorator, target):
    wrapper = decorator(target)
    for question in (
        inspect.signature,
        inspect.iscoroutinefunction,
        inspect.isgeneratorfunction,
        inspect.isasyncgenfunction,
    ):
        assert question(wrapper) == question(target)


def test_a_decorated_function_is_a_function_with_its_name_and_docstring():
    @vloop.loop("sql")
    def migrate(task: str) -> str:
        """Migrates."""

    assert inspect.isfunction(migrate)
    assert (migrate.__name__, migrate.__doc__) == ("migrate", "Migrates.")
    assert migrate.__annotations__ == {"task": str, "return": str}


def test_a_callable_object_keeps_its_attributes(seen):
    writer = vloop.generate(Writer())
    with vloop.run("sql"):
        writer("x")
    assert writer.calls == 1


@pytest.mark.parametrize("target", [loops.obey, str, functools.partial(loops.obey), loops.write])
def test_a_wrapper_of_what_could_be_pickled_can_be_pickled(target, seen):
    copy = pickle.loads(pickle.dumps(vloop.generate(target, usd=0.5)))
    with vloop.run("sql"):
        assert copy("x") == "x"
    assert only(events(seen, "generate"))["usd"] == 0.5


def test_a_decorated_function_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(loops.write)) is loops.write


def test_an_exception_reaches_the_caller_unchanged(seen):
    error = OSError("down")
    with pytest.raises(OSError, match="down") as caught:
        vloop.loop(loops.write)(error)
    assert caught.value is error
    assert (error.__context__, error.__cause__, error.args) == (None, None, ("down",))


def test_keywords_that_are_also_our_own_names_reach_the_function(seen):
    keywords = {"self": 1, "target": 2, "args": 3, "option": 4, "function": 5}
    assert vloop.loop(dict, name="sql", task=lambda **given: len(given))(**keywords) == keywords
    assert only(events(seen, "start"))["task"] == "5"


def test_a_candidate_is_freed_when_its_run_ends_without_the_garbage_collector(seen):
    @vloop.loop
    def work():
        candidate = loops.write(Writer())
        loops.check(True, candidate)
        return weakref.ref(candidate)

    gc.disable()
    try:
        assert work()() is None
    finally:
        gc.enable()


TYPED = """
from collections.abc import AsyncIterator
from typing import assert_type
import vloop_otel as vloop

@vloop.generate
def bare(task: str, *, feedback: int = 0) -> bytes: return b""
@vloop.verify(stage="tests", rejects=ValueError)
async def awaited(sql: str) -> bool: return True
@vloop.loop("sql", max_attempts=3)
async def streamed() -> AsyncIterator[int]: yield 1
class Agent:
    @vloop.generate(model="m")
    def method(self, task: str) -> int: return 1

async def main() -> None:
    assert_type(bare("x", feedback=1), bytes)
    assert_type(await awaited("x"), bool)
    assert_type(streamed(), AsyncIterator[int])
    assert_type(Agent().method("x"), int)
    assert_type(vloop.bind(vloop.verify(bare, gate=False))("x"), bytes)
    bare(1)  # type: ignore[arg-type]
    vloop.verify(kind="robot")  # type: ignore[call-overload]
    vloop.lop  # type: ignore[attr-defined]
"""


@pytest.mark.system
def test_a_type_checker_sees_the_original_types(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    # Only the public modules are read, which takes a second where the whole package takes twenty.
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nstrict = true\nfollow_imports = skip\nno_site_packages = true\nmypy_path = {ROOT}\n"
        "[mypy-vloop_otel,vloop_otel.model.events,vloop_otel.runtime.wrapping.decorators,vloop_otel.runtime.options]\n"
        "follow_imports = silent\n"
    )
    result = subprocess.run([sys.executable, "-m", "mypy", "typed.py"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
