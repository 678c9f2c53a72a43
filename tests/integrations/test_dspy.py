import dspy
import pytest

import vloop_otel as vloop
from tests.integrations.contract import CallContract, Person, figures, only, rejections, steps
from tests.integrations.mock_model import FAIL_FAIL_PASS, GOOD, MODEL, NEGATIVE, Reply
from vloop_otel.integrations import dspy as adapter

ADVICE = "<discussion>Too low.</discussion><advice><self>Think again.</self></advice>"


def script(model, *replies):
    model.asides["reward_code"] = Reply(ADVICE, tokens=1000)
    return model.task(*(f"<answer>{each}</answer>" if isinstance(each, str) else each for each in replies))


def reward(_, prediction):
    try:
        Person.model_validate_json(prediction.answer)
    except ValueError as error:
        return dspy.Prediction(score=0.0, feedback=error.errors()[0]["msg"])
    return 1.0


def bare_reward(arguments, prediction):
    return float(reward(arguments, prediction))


def loop_of(model, kind=dspy.BestOfN, reward_fn=reward, threshold=1.0, cache=False):
    module = dspy.Predict("question -> answer")
    module.set_lm(dspy.LM(f"openai/{MODEL}", model_type="chat", api_base=model.url, cache=cache, num_retries=0))
    return kind(module, N=3, reward_fn=reward_fn, threshold=threshold)


def observed(model, *args, **kwargs):
    return adapter.instrument(loop_of(model, *args, **kwargs), loop="ages")


@pytest.fixture(autouse=True)
def _empty_cache():
    dspy.configure_cache(enable_disk_cache=False)


class TestBestOfN(CallContract):
    adapter = adapter

    def script(self, model, *replies):
        return script(model, *replies)

    def build(self, model):
        return loop_of(model)

    build_async = build

    def solve(self, module, prompt):
        return Person.model_validate_json(module(question=prompt).answer).age

    async def solve_async(self, module, prompt):
        return await dspy.asyncify(self.solve)(module, prompt)


def test_refines_feedback_calls_are_spend_and_no_attempts(model, seen):
    module = observed(model, dspy.Refine, bare_reward)
    with dspy.context(lm=module.get_lm()):
        module(question=script(model, *FAIL_FAIL_PASS))
    run = only(seen)
    assert figures(run) == ("accepted", 3, 2600)
    assert [event["input_tokens"] for event in steps(run, "generate")] == [100, 200, 300]
    assert [event["score"] for event in steps(run, "check")] == [0, 0, 1]
    assert not run.stuck


def test_the_rejected_answer_that_is_returned_is_marked(model, seen):
    assert observed(model)(question=script(model, NEGATIVE)).answer == NEGATIVE
    assert (only(seen).outcome, only(seen).events[-1]["returned_rejected"]) == ("exhausted", True)


def test_rollouts_from_the_cache_are_free_and_only_the_deciding_one_is_recorded(model, seen):
    module, prompt = observed(model, cache=True), script(model, *FAIL_FAIL_PASS)
    for _ in range(2):
        module(question=prompt)
    assert list(map(figures, seen.runs)) == [("accepted", 3, 600), ("accepted", 1, 0)]
    assert (seen.runs[1].usd, rejections(seen.runs[1])) == (0, [])


def test_a_provider_that_reports_no_usage_is_not_taken_for_the_cache(model, seen):
    replies = [Reply(f"<answer>{each}</answer>", tokens=0) for each in FAIL_FAIL_PASS]
    observed(model, cache=True)(question=script(model, *replies))
    assert figures(only(seen)) == ("accepted", 3, None)


def test_an_output_that_cannot_be_parsed_is_a_rejection(model, seen):
    observed(model)(question=script(model, Reply("MARKER"), Reply("MARKER"), GOOD))  # the second is DSPy's try in JSON
    assert figures(only(seen)) == ("accepted", 2, 600)
    assert [(event["stage"], "MARKER" in event["reason"]) for event in rejections(only(seen))] == [("parse", False)]


def test_a_reward_that_crashes_is_an_error(model, seen):
    with pytest.raises(ZeroDivisionError):
        observed(model, reward_fn=lambda *_: 1 / 0)(question=script(model, GOOD))
    assert (only(seen).outcome, rejections(only(seen))) == ("error", [])


def test_without_a_threshold_nothing_is_verified(model, seen):
    module = observed(model, dspy.Refine, bare_reward, threshold=None)
    with dspy.context(lm=module.get_lm()):
        module(question=script(model, GOOD))
    assert (only(seen).outcome, only(seen).attempts) == ("unverified", 3)


def test_a_decorated_reward_counts_once(model, seen):
    own = vloop.verify(bare_reward, stage="own", verdict=lambda score: score >= 1)
    observed(model, reward_fn=own)(question=script(model, *FAIL_FAIL_PASS))
    assert [event["stage"] for event in steps(only(seen), "check")] == ["own"] * 3


def test_calls_under_dspy_parallel_stay_apart(model, seen):
    module, prompts = observed(model), [script(model, GOOD), script(model, *FAIL_FAIL_PASS)]
    dspy.Parallel(num_threads=2, disable_progress_bar=True)([(module, {"question": each}) for each in prompts])
    assert sorted(map(figures, seen.runs)) == [("accepted", 1, 100), ("accepted", 3, 600)]


def test_a_deep_copy_is_observed_and_dspy_still_tracks_usage(model, seen):
    with dspy.context(track_usage=True):
        prediction = observed(model).deepcopy()(question=script(model, *FAIL_FAIL_PASS))
    assert prediction.get_lm_usage()[f"openai/{MODEL}"]["prompt_tokens"] == 600
    assert figures(only(seen)) == ("accepted", 3, 600)


def test_a_saved_program_is_still_observed(model, seen, tmp_path):
    observed(model).save(tmp_path / "program", save_program=True)
    dspy.load(tmp_path / "program", allow_pickle=True)(question=script(model, *FAIL_FAIL_PASS))
    assert figures(only(seen)) == ("accepted", 3, 600)


def test_dspys_dummy_model_is_not_taken_for_the_cache(seen):
    module = dspy.BestOfN(dspy.Predict("question -> answer"), N=3, reward_fn=reward, threshold=1.0)
    with dspy.context(lm=dspy.utils.DummyLM([{"answer": NEGATIVE}])):
        adapter.instrument(module, loop="ages")(question="How old?")
    assert only(seen).attempts == 3
