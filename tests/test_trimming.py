"""Trimming, and the dry run that foresees it, against a server that counts four bytes a token."""

import json
import os
import random
import re
from itertools import pairwise
from pathlib import Path

import pytest
from helpers import TOOLS, call, checkpoint, says, shared
from tokenizers import Tokenizer, models, pre_tokenizers

import agenteval as ae
from agenteval.inference.scripted import Response, ScriptedServer, chat_response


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
    run, accepted = replay(conversation(), 8192, listed)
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
    skipped, _ = replay(data := conversation(30), 8192, on_overflow="skip")
    trimmed, asked = replay(data, 8192, on_overflow="trim")
    assert skipped.summary["steps"]["context_overflow"] == trimmed.summary["steps"]["trimmed"] == len(asked) > 0
    assert replay(data, 500_000)[0].summary["steps"]["trimmed"] == 0


def test_nearly_all_real_opus_steps_fit_8192_tokens():
    steps = replay(shared("data/claude-code"), 8192, on_overflow="trim")[0].summary["steps"]
    assert steps["scored"] >= 0.97 * steps["total"]


@pytest.mark.parametrize("recorded", [True, False], ids=["rule on record", "older run"])
@pytest.mark.parametrize("rule", ["skip", "trim"])
def test_a_stored_run_keeps_its_rule_and_buys_nothing_again(rule, recorded):
    first, _ = replay(data := conversation(30), 8192, on_overflow=rule)
    if not recorded:
        manifest = json.loads((path := Path("results/ckpt/run.json")).read_text())
        del manifest["on_overflow"]
        path.write_text(json.dumps(manifest))
    again, asked = replay(data, 8192)
    assert asked == [] and again["steps"] == first["steps"]
    longer = replay(conversation(35), 8192)[0]["steps"]
    grown = "context_overflow" if rule == "skip" else "trimmed"
    assert longer[grown] == first["steps"][grown] + 5
    assert replay(data, 8192, overwrite=True)[0]["steps"]["scored"] == 30


def test_a_step_that_trimming_cannot_save_is_not_asked_again():
    (row,) = conversation(2)
    row["messages"][1]["content"] = "word " * 7000
    with ScriptedServer(lambda request: Response(400, "maximum context length is 8192")) as server:
        server.models = [{"id": "ckpt", "max_model_len": 8192}]
        run = ae.evaluate([row], ae.Endpoint("ckpt", server.url))
        asked = len(server.requests)
        ae.evaluate([row], ae.Endpoint("ckpt", server.url))
    assert len(server.requests) == asked > 0 and (run["steps"]["context_overflow"], run["steps"]["trimmed"]) == (2, 0)


def test_a_server_with_a_reply_limit_of_its_own_is_not_paid_for_every_rung():
    with ScriptedServer(lambda request: chat_response("I wi", "length", 100)) as server:
        run = ae.evaluate(ae.Dataset(conversation(60), steps="last"), ae.Endpoint("ckpt", server.url))
    assert run["steps"]["context_overflow"] == 1 and len(server.requests) == 2


def test_the_summary_scores_whole_and_trimmed_steps_apart():
    def right_if_whole(request):
        step = sum(message["role"] == "assistant" for message in request["messages"])
        return "I give up." if "left out" in str(request["messages"]) else references[step]

    data = conversation(30)
    references = [message for message in data[0]["messages"] if message["role"] == "assistant"]
    with ScriptedServer(right_if_whole) as server:
        run = ae.evaluate(data, ae.Endpoint("ckpt", server.url, max_model_len=8192, temperature=1), trials=2)
        whole_run = ae.evaluate(data, ae.Endpoint("ckpt", server.url), name="whole")
    whole, trimmed = (ae.load_run("results", "ckpt")["by_history"][part] for part in ("whole", "trimmed"))
    assert (whole["value"], trimmed["value"]) == (1, 0)
    assert trimmed["steps"] == run["steps"]["trimmed"] == 30 - whole["steps"]
    assert f"on {trimmed['steps']} trimmed steps" in " ".join(repr(run).split())
    assert f"on {trimmed['steps']} trimmed steps" in run._repr_html_()
    assert whole_run.summary["by_history"] is None and "trimmed" not in repr(whole_run)


@pytest.mark.parametrize(
    ("context", "rule", "warned"), [(8192, "trim", False), (8192, "skip", True), (9000, "trim", True)]
)
def test_runs_that_were_trimmed_differently_are_not_compared_in_silence(context, rule, warned):
    first, _ = replay(data := conversation(30), 8192, name="a")
    second, _ = replay(data, context, name="b", on_overflow=rule)
    assert ("how far histories were trimmed" in ae.compare(first, second).warnings[0]) == warned


def dry_numbers(data, model, **options):
    said = ae.dry_run(data, model, None, **options)
    patterns = {"sent": r"(\S+) prompt and", "computed": r"(\S+) prompt tokens are", "judged": r"llm_msg: (\S+) req"}
    patterns |= {word: rf"(\S+) {word}[,.]" for word in ("whole", "trimmed", "skipped")}
    found = {name: re.search(pattern, said.partition("A dry run:")[2]) for name, pattern in patterns.items()}
    return {name: int(one[1].replace(",", "")) for name, one in found.items() if one} | {"said": said}


def words_checkpoint(context):
    """A checkpoint whose tokens are words, saved with the truncation of its training."""
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.enable_truncation(8)
    tokenizer.save(str((folder := checkpoint(Path("sft"))) / "tokenizer.json"))
    return ae.Checkpoint(folder, max_model_len=context, tool_call_parser="hermes")


def thousand_words_a_step(word):
    messages = [{"role": "user", "content": "Read them."}]
    for number in range(10):
        messages.append(says([call("Read", path=str(number)) | {"id": f"c{number}"}]))
        messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": f"{word} " * 1000})
    return [{"id": "t", "tools": TOOLS, "messages": messages}]


@pytest.mark.parametrize("word", ["a", "很长的中文词语"])
def test_a_dry_run_counts_with_the_tokenizer_and_knows_the_prefix_cache(word):
    found = dry_numbers(thousand_words_a_step(word), words_checkpoint(65536))
    assert found["sent"] == pytest.approx(45_000, rel=0.1) and found["computed"] == pytest.approx(9000, rel=0.1)
    assert found["whole"] == 10 and "only an estimate" not in found["said"]


def test_a_dry_run_applies_the_context_and_the_rule_to_the_candidate_and_the_judge():
    data, model = thousand_words_a_step("word"), words_checkpoint(4096)
    judged = {"eval_type": "llm_msg", "judge": "openai/gpt-5"}
    trimmed, skipped = (dry_numbers(data, model, on_overflow=rule, **judged) for rule in (None, "skip"))
    assert [trimmed[key] for key in ("whole", "trimmed", "skipped", "judged")] == [3, 7, 0, 10]
    assert [skipped[key] for key in ("whole", "trimmed", "skipped", "judged")] == [4, 0, 6, 4]
    assert skipped["sent"] < trimmed["sent"] < 45_000 and re.search(r"llm_msg: .* about \$", trimmed["said"])
    windowed, cut = (dry_numbers(data, model, on_overflow=rule, eval_type="likelihood") for rule in (None, "skip"))
    assert (windowed["trimmed"], windowed["skipped"], cut["trimmed"], cut["skipped"]) == (6, 0, 0, 6)


def test_a_dry_run_without_a_tokenizer_says_that_it_estimates():
    with ScriptedServer(lambda request: "") as server:
        short, long = (
            dry_numbers(conversation(), ae.Endpoint("m", server.url, max_model_len=n)) for n in (8192, 65536)
        )
        unknown = dry_numbers(conversation(), ae.Endpoint("m", server.url))
    assert short["sent"] < long["sent"] / 3 and short["trimmed"] > long["trimmed"] and not server.requests
    assert "only an estimate" in short["said"] and "context length is not known" in unknown["said"]


def test_a_broken_tokenizer_is_named():
    model = words_checkpoint(4096)
    Path("sft/tokenizer.json").write_text("{")
    with pytest.raises(ae.InputError, match=r"tokenizer\.json of sft"):
        ae.dry_run(conversation(2), model)
