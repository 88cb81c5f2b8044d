"""--on_overflow trim, against a server that counts four bytes a token."""

import json
import os
import random
from itertools import pairwise

import pytest
from helpers import TOOLS, call, says, shared

import agenteval as ae
from agenteval.inference.scripted import Response, ScriptedServer


def conversation(steps=120):
    seeded, messages = random.Random(0), [{"role": "system", "content": "SYSTEM"}]
    for number in range(steps):
        if number % 50 == 0:
            messages.append({"role": "user", "content": f"REQUEST {number // 50}"})
        calls = [call("Read", path=f"{number}-{n}") | {"id": f"c{number}-{n}"} for n in range(seeded.choice([1, 1, 3]))]
        messages.append(says(calls))
        for one in calls:
            size = 9000 if number == 70 else seeded.randrange(300)
            messages.append({"role": "tool", "tool_call_id": one["id"], "content": f'结果 {number} "x"\n' * size})
    return [{"id": "t", "tools": TOOLS, "messages": messages}]


def replay(data, context, listed=True, **options):
    accepted = []

    def answer(request):
        if (
            tokens := len(json.dumps([request["tools"], request["messages"]], ensure_ascii=False).encode()) // 4
        ) > context:
            return Response(400, "This model's maximum context length is exceeded.")
        accepted.append((tokens, request["messages"]))
        usage = {"prompt_tokens": tokens, "completion_tokens": 2}
        return Response(200, {"choices": [{"message": says("ok"), "finish_reason": "stop"}], "usage": usage})

    with ScriptedServer(answer) as server:
        server.models = [{"id": "ckpt", "max_model_len": context}] * listed
        return ae.evaluate(data, ae.Endpoint("ckpt", server.url), concurrency=1, **options), accepted


@pytest.mark.parametrize("listed", [True, False])
def test_every_step_fits_and_keeps_what_it_must(listed):
    run, accepted = replay(conversation(), 8192, listed, on_overflow="trim")
    assert run.summary["steps"]["scored"] == 120 and list(run.steps.trimmed[[0, 119]]) == [False, True]
    assert not listed or run.steps.prompt_tokens.max() <= 8192 - 1024
    for _, messages in accepted:
        asked = [one["id"] for message in messages for one in message.get("tool_calls", ())]
        assert messages[0]["content"] == "SYSTEM" and messages[1]["role"] == "user"
        assert asked == [message["tool_call_id"] for message in messages if message["role"] == "tool"]
        request = f"REQUEST {(int(asked[-1][1:].partition('-')[0]) + 1) // 50}" if asked else "REQUEST 0"
        assert request in [message["content"] for message in messages]


def test_cuts_move_in_strides_so_that_prefixes_are_shared():
    _, accepted = replay(conversation(300), 32768, on_overflow="trim")
    texts = [json.dumps(messages) for _, messages in accepted]
    shared_part = sum(len(os.path.commonprefix(pair)) for pair in pairwise(texts))  # noqa: RUF071
    assert shared_part > 0.75 * sum(map(len, texts))


def test_trimming_continues_a_run_and_a_longer_context_redoes_it():
    skipped, _ = replay(data := conversation(30), 8192)
    trimmed, asked = replay(data, 8192, on_overflow="trim")
    assert skipped.summary["steps"]["context_overflow"] == trimmed.summary["steps"]["trimmed"] == len(asked) > 0
    assert replay(data, 500_000)[0].summary["steps"]["trimmed"] == 0


def test_nearly_all_real_opus_steps_fit_8192_tokens():
    steps = replay(shared("data/claude-code"), 8192, on_overflow="trim")[0].summary["steps"]
    assert steps["scored"] >= 0.97 * steps["total"]
