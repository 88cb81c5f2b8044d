"""Each real chat template with the flags that we choose for it, against vLLM's own parsers, on 402 real Opus steps."""

import json
from collections import Counter
from pathlib import Path

from helpers import call, checkpoint, in_vllms_python, shared, trajectory

import agenteval as ae
from agenteval.inference.adapting import adapted
from agenteval.inference.replay import prompts
from agenteval.inference.scripted import Response, ScriptedServer
from agenteval.serving.checkpoint import _plan
from agenteval.store.testset import store_testset

# These open the reasoning in the prompt, so their replies always close it.
ALWAYS_THINK = {"qwen3.5-think", "glm4.7-flash", "minimax-m2"}
MAY_THINK = {"qwen3", "glm4.5", "seed-oss", "gemma4"}
HERMES = '<tool_call>\n{"name": "Read", "arguments": {"path": "%s"}}\n</tool_call>'


def expected(name, step):
    """The outcomes that a step may have after the round trip. All but the last line are limits that the docs give."""
    called = [one["function"]["name"] for one in step.reference.tool_calls]
    if name.startswith(("glm", "minimax")) and {"TaskCreate", "TaskUpdate"} & set(called):
        return {"empty", "no_call"}  # These parsers drop a call to a tool that is not offered.
    if name == "seed-oss" and "Write" in called:
        return {"wrong_values"}  # Its parser takes off a value's last line break.
    if name == "llama3.1" and len(called) > 1:
        return {"missing_call"}
    return {"match" if called else "answer" if step.reference.content.strip() else "empty"}


def reply_for(step, thinks):
    said = {"role": "assistant", "content": step.reference.content}
    calls = [call | {"id": f"call{n:05}"} for n, call in enumerate(step.reference.tool_calls)]
    return (
        said
        | ({"tool_calls": calls} if calls else {})
        | dict.fromkeys(("reasoning", "reasoning_content") * thinks, "Hmm.")
    )


def test_the_round_trip():
    data = ae.load_trajectories(shared("data/opus-testset.jsonl"))
    asked = [pair for steps in store_testset(Path(), data, "") for pair in prompts(steps, Counter())]
    numbers, families = {}, {}
    for path in sorted(shared("data/templates").glob("*.jinja")):
        name, folder = path.stem, checkpoint(Path(path.stem), template=path.read_text())
        plan = _plan(ae.Checkpoint(folder), str(folder))
        parsers = [plan.origin.settings[key] for key in ("tool_call_parser", "reasoning_parser")]
        sent = (adapted(prompt, plan.adaptations)[0].messages for _, prompt in asked)
        thinks = [name in ALWAYS_THINK or (name in MAY_THINK and number % 2) for number in range(len(asked))]
        assert [one.code for one in plan.origin.notices if "template" in one.code] == ["template_fails"] * (
            name == "deepseek-v3.1-original"
        )
        families[name] = {
            "template": path.read_text(),
            "parsers": None if name in ("gpt-oss", "deepseek-v3.1-original") else parsers,
            "histories": [[numbers.setdefault(bytes(one).decode(), len(numbers)) for one in each] for each in sent],
            "steps": [reply_for(step, thought) for (step, _), thought in zip(asked, thinks, strict=True)],
        }
        if name == "llama3.1":
            for step in families[name]["steps"]:
                step |= {"tool_calls": step["tool_calls"][:1]} if "tool_calls" in step else {}
    drafted = "<think>Maybe {}</think>{}".format(*(HERMES % path for path in "ab"))
    given = {
        "families": families,
        "messages": list(numbers),
        "tools": json.loads(bytes(asked[0][1].tools)),
        "drafted": drafted,
    }
    got = in_vllms_python("round_trip.py", given)
    steps = [step for step, _ in asked]
    for name, result in got.items():
        assert (len(result["errors"]), result["nulls"]) == (391 * name.startswith("deepseek"), []), name
        if families[name]["parsers"]:
            replies = iter(result["replies"])
            with ScriptedServer(lambda request, replies=replies: next(replies)) as server:
                outcomes = ae.evaluate(data, ae.Endpoint(name, server.url), None, concurrency=1).steps.outcome
            pairs = zip(steps, outcomes, strict=True)
            assert [(step.key, outcome) for step, outcome in pairs if outcome not in expected(name, step)] == [], name

    drafts = dict(zip((None, "none"), got["qwen3"]["drafted"], strict=True))
    assert len(drafts[None]["tool_calls"]) == 2

    def like_vllm(request):
        choice = {"message": drafts[request.get("tool_choice")], "finish_reason": "stop"}
        return Response(200, {"choices": [choice], "system_fingerprint": "vllm-0.32.0"})

    with ScriptedServer(like_vllm) as server:
        run = ae.evaluate([trajectory("t", [call("Read", path="b")])], ae.Endpoint("m", server.url), None)
    assert run["exact_match"] == 1 and run.step(0).reply.reasoning.startswith("Maybe")
