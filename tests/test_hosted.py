"""Hosted models that refuse tools, and that bill for writing to their cache."""

import pytest
from helpers import says, trajectory

import agenteval as ae
from agenteval.inference.prices import total_cost
from agenteval.inference.scripted import Response, ScriptedServer
from agenteval.records import Origin, Usage

DATA = [trajectory(f"t{number}", f"answer {number}") for number in range(100)]
WITH_REASONING = (
    "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)


@pytest.mark.parametrize(
    ("words", "advice", "requests"),
    [
        (WITH_REASONING, "extra_body", 1),
        ("Function calling is not supported. Choose another model.", "Choose another model", 1),
        ("No functions here. Ask your administrator.", "has tools.*Ask your administrator", 10),
    ],
)
def test_a_model_that_refuses_every_request_with_tools_stops_the_run(words, advice, requests):
    def answer(request):
        refuses = "tools" in request and request.get("reasoning_effort") != "none"
        return Response(400, {"error": {"message": words, "param": "reasoning_effort"}}) if refuses else "ok"

    with ScriptedServer(answer) as server:
        with pytest.raises(ae.InputError, match=advice):
            ae.evaluate(DATA, ae.Endpoint("m", server.url), concurrency=1)
        assert len(server.requests) == requests
        run = ae.evaluate(DATA[:3], ae.Endpoint("m", server.url, extra_body={"reasoning_effort": "none"}))
    assert run["steps"]["scored"] == 3


@pytest.mark.parametrize("trials", [1, 2])
def test_tokens_written_to_the_cache_are_priced_once(trials):
    def answer(request):
        choices = [{"message": says("ok"), "finish_reason": "stop"}] * request.get("n", 1)
        details = {"cached_tokens": 0, "cache_write_tokens": 100_000}
        usage = {"prompt_tokens": 100_000, "completion_tokens": 2, "prompt_tokens_details": details}
        return Response(200, {"choices": choices, "usage": usage})

    with ScriptedServer(answer) as server:
        model = ae.Endpoint("m", server.url, price=[5, 0, 0.5, 6.25], temperature=1)
        assert ae.evaluate(DATA[:1], model, trials=trials)["cost_usd"] == pytest.approx(0.625)


def test_the_list_price_has_cache_writes():
    opus = Origin(kind="endpoint", model="claude-opus-4-5", provider="anthropic")
    assert total_cost(opus, [Usage(100_000, 0)]).cost_usd == pytest.approx(0.5)
    assert total_cost(opus, [Usage(100_000, 0, cache_write_tokens=100_000)]).cost_usd == pytest.approx(0.625)
