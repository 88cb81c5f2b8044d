"""The likelihood against a toy model: its values, cost, resuming, refusals and views. See also test_real_vllm.py."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import DEMO, call, checkpoint, lines, says, trajectory
from toy_model import CHATML, ToyModel

import agenteval as ae
from agenteval.inference.scripted import Response, ScriptedServer

ALONE, BOTH = {"eval_type": "likelihood"}, {"eval_type": "likelihood,rule_check"}
ACCURACY, BITS = "likelihood.call_token_accuracy", "likelihood.call_bits_per_byte"
FEW = ae.Dataset(DEMO, limit=8)


@contextmanager
def serving(name="toy", fault=lambda request: None, **settings):
    toy = ToyModel(**settings)

    def answer(request):
        is_chat = "max_tokens" in request and "messages" in request
        return fault(request) or (says([call("Read", path="other")]) if is_chat else Response(*toy(request)))

    with ScriptedServer(answer) as toy.server:
        toy.server.models = [{"id": name, "max_model_len": toy.context}]
        toy.model = ae.Endpoint(name, toy.server.url)
        yield toy


def forced(data=FEW, name="toy", options=ALONE, **settings):
    with serving(name, **settings) as toy:
        return ae.evaluate(data, toy.model, **options), toy


def test_the_values_are_those_of_names_and_values_and_the_mean_is_over_steps():
    steps = [call("Read", path="Read 说", limit=1)], "Done.", [call("Bash", command="x" * 996)]
    for skill, accuracy, bits in ((1, 1, 1), (0, 0, 8)):
        run, _ = forced([trajectory("t", *steps)], f"skill-{skill}", skill=skill, width=1)
        assert (run[ACCURACY], run[BITS]) == (accuracy, pytest.approx(bits, abs=1e-4))
    first, long = lines("results/skill-0/likelihood.jsonl")[::-1]
    assert "".join(text for text, logprob, _ in first["tokens"] if logprob) == "ReadRead 说1"
    assert (first["size"], long["size"]) == (13, 1000)
    run, _ = forced([trajectory("t", *steps)], width=1)
    assert list(run.steps["likelihood.status"]) == ["scored", "unjudged", "scored"]
    assert run[ACCURACY] == pytest.approx(run.steps[ACCURACY].dropna().mean())


def test_alone_it_generates_nothing_costs_one_pass_and_is_read_again_without_a_server():
    run, toy = forced()
    assert not any("max_tokens" in one and "messages" in one for one in toy.server.requests)
    assert len(toy.prompts) == 1 + 8 == 1 + run["likelihood"]["requests"] and run["warnings"] == []
    assert run["likelihood"]["prompt_tokens"] == sum(map(len, toy.prompts[1:]))
    assert run["steps"]["scored"] == run["steps"]["total"] == (run.steps.reference_calls > 0).sum()
    assert list(run.metrics.index) == [ACCURACY, BITS] and run.metrics.low.notna().all()
    assert forced()[1].server.requests == []
    assert ae.evaluate(name="toy", **ALONE)[BITS] == ae.evaluate(name="toy")[BITS] == run[BITS]


def test_it_ranks_plots_and_slices(cli):
    for step, skill in ((100, 0.5), (200, 0.55)):
        run, _ = forced(DEMO, f"checkpoint-{step}", skill=skill)
    assert "checkpoint-200 is the best on call token accuracy" in ae.recommend("results").text
    done = cli("compare", "results", "--primary_metric=bits_per_byte", "--plot", "--by=tool")
    assert done.status == 0 and "checkpoint-200 is the best on call bits per byte" in done.out
    assert ae.plot("results").axes[0].lines[0].get_label() == "call token accuracy"
    assert {"Read", "Edit"} <= set(run.slices("tool", "token_accuracy").slice)


def test_a_replay_and_a_likelihood_are_added_to_each_other():
    alone, _ = forced()
    with serving() as toy:
        both = ae.evaluate(FEW, ae.Endpoint("toy", toy.server.url, temperature=0.7))
    assert both[BITS] == alone[BITS] and both["action_score"] is not None and toy.prompts == []
    assert forced(name="other", options={})[0].summary.get("likelihood") is None
    later, toy = forced(name="other", options=BOTH)
    assert later[BITS] == alone[BITS] and len(toy.prompts) == 9 and ae.recommend("results").metric == "action_score"
    forced(name="third")
    assert ae.recommend("results").metric == ACCURACY
    assert "likelihood" not in forced(name="other", options={"overwrite": True})[0].summary


def test_a_failed_request_is_an_error_and_only_it_is_asked_again(cli):
    def fault(request):
        return Response(500, "busy") if "prompt_logprobs" in request and len(request["prompt"]) % 3 == 0 else None

    broken, _ = forced(fault=fault)
    counts = broken["likelihood"]
    assert 0 < counts["error"] < counts["total"] and broken.steps[BITS].count() == counts["scored"]
    assert cli("run", "--output_dir=results").status == 1
    mended, toy = forced()
    assert len(toy.prompts) - 1 == 8 - counts["requests"] and mended[BITS] == forced(name="clean")[0][BITS]


@pytest.mark.parametrize("entry", [None, {}, {"logprob": None, "rank": 1}, {"logprob": 3.5, "rank": 1}])
def test_an_odd_probability_is_never_a_number(entry):
    def fault(request):
        if "prompt_logprobs" in request and len(ids := request["prompt"]) > 64:
            return Response(200, {"choices": [{"prompt_logprobs": [entry and {str(one): entry} for one in ids]}]})

    run, _ = forced(ae.Dataset(DEMO, limit=1), fault=fault)
    assert run[BITS] is None and run["likelihood"]["error"] == run["likelihood"]["total"]


LONG = [trajectory("t", *([call("Read", path=f"{n}.py")] for n in range(40)))]


def test_past_the_context_steps_are_counted_then_windowed_then_scored_whole():
    cut, toy = forced(LONG, options=ALONE | {"on_overflow": "skip"}, context=1500)
    fit = cut["likelihood"]["scored"]
    assert 0 < fit < 40 == fit + cut["steps"]["context_overflow"] and "did not fit" in cut["warnings"][0]
    assert forced(LONG, context=1500)[1].server.requests == []
    windowed, toy = forced(LONG, options=ALONE | {"on_overflow": "trim"}, context=1500)
    assert (windowed["steps"]["scored"], windowed["steps"]["trimmed"]) == (40, 40 - fit)
    assert [windowed["by_history"][part]["steps"] for part in ("whole", "trimmed")] == [fit, 40 - fit]
    assert all(ids[:300] == toy.prompts[1][:300] for ids in toy.prompts[1:]) and 2 < len(toy.prompts) < 12
    whole, _ = forced(LONG)
    assert whole["steps"]["trimmed"] == 0 and whole[BITS] == windowed[BITS]  # The toy ignores the history.


def test_a_template_that_rewrites_earlier_turns_takes_a_pass_for_each_and_says_so(capsys):
    later = "{{ message.reasoning if 'user' not in messages[loop.index:] | map(attribute='role') }}"
    template = CHATML.replace('{{ message.content or "" }}', later + "{{ message.content }}")
    step, result = says([call("Read", path="a")]) | {"reasoning": "Hmm."}, {"role": "tool", "content": "ok"}
    data = [{"messages": [{"role": "user", "content": "Go."}, step, result, step, result] * 3}]
    run, toy = forced(data, template=template, width=1)
    assert (run["likelihood"]["requests"], run["likelihood"]["scored"]) == (3, 6)
    assert all(bytes(ids).count(b"Hmm.") == 2 for ids in toy.prompts[1:])
    assert "3 passes" in capsys.readouterr().err and "times one pass" in run["warnings"][0]


def test_a_value_that_the_template_alters_is_an_error_of_that_step_alone():
    steps = ([call("Read", path=path)] for path in ("a", "cut <here>", "b"))
    run, _ = forced(
        [trajectory("t", *steps)],
        template=CHATML.replace("arguments | tojson", "arguments | tojson | replace('<here>', '')"),
    )
    assert list(run.steps["likelihood.status"]) == ["scored", "error", "scored"]
    assert "alters" in run.steps["likelihood.reason"][1] and run.steps[BITS].isna()[1]


def test_unlike_tokenizers_and_templates_are_neither_compared_nor_mixed():
    forced(name="a"), forced(name="b", width=1), forced(name="c", template=CHATML.replace("helpful", "kind"))
    a, b, c = (ae.load_run("results", name) for name in "abc")
    assert list(ae.compare(a, b).metric) == [BITS]
    for pair, metric, difference in (((a, b), ACCURACY, "the tokenizer"), ((a, c), BITS, "the chat template")):
        with pytest.raises(ae.InputError, match=difference):
            ae.recommend(pair, metric=metric)
    with pytest.raises(ae.InputError, match="the tokenizer changed"):
        forced(DEMO, "a", width=1)
    assert ae.load_run("results", "a").summary == a.summary


@pytest.mark.parametrize(
    "settings",
    [
        {"fault": lambda request: None if "max_tokens" in request else Response(404, "Not Found")},
        {"fault": lambda request: None if "max_tokens" in request else Response(200, {"tokens": []})},
        {"fault": lambda request: Response(200, {"choices": [{"text": ""}]}) if "prompt_logprobs" in request else None},
        {"template": "{% for message in messages %}{{ message.content }}{% endfor %}"},
    ],
)
def test_a_server_that_cannot_gets_one_sentence_and_the_run_is_untouched(settings):
    before, _ = forced(options={})
    for name in ("toy", "new"):
        with serving(name, **settings) as toy, pytest.raises(ae.InputError, match="cannot give the likelihood"):
            ae.evaluate(FEW, toy.model, **BOTH)
        assert not any("max_tokens" in one and "messages" in one for one in toy.server.requests)
    assert ae.load_run("results").summary == before.summary


def test_what_has_no_likelihood_is_refused():
    for candidate in (ae.Recorded(), lambda messages, tools: "Hi."):
        with pytest.raises(ae.InputError, match="is neither"):
            ae.evaluate(FEW, candidate, **ALONE)
    with pytest.raises(ae.InputError, match="tasks have none"):
        ae.run_task_eval("aml", str, **ALONE)
    with pytest.raises(ae.InputError, match="No step of the test set has a tool call"):
        forced([trajectory("t", "Hello.")])
    with pytest.raises(ae.InputError, match="no likelihood yet"):
        ae.evaluate(name=forced(options={})[0].name, **ALONE)


def test_a_sweep_starts_each_server_once_with_small_chunks(cli, fake_vllm):
    for step, skill in ((1, "0.2"), (2, "0.8")):
        folder = checkpoint(Path(f"sft/checkpoint-{step}"), f"weights{step}".encode())
        (folder / "skill").write_text(skill)
    words = ["run", "--model_dir=sft", "--checkpoints=all", "--data_path", DEMO, "--output_dir=out"]
    done = cli(*words, "--eval_type=likelihood,rule_check", "--primary_metric=call_token_accuracy")
    assert done.status == 0 and "checkpoint-2 is the best on call token accuracy" in done.out
    assert ["--max-num-batched-tokens" in start["arguments"] for start in fake_vllm.starts()] == [True, True]


def test_alone_it_needs_no_tool_parser(fake_vllm):
    model = ae.Checkpoint(checkpoint(Path("base"), template="{{ tools }}"))
    assert "likelihood, at one pass per trajectory: 8 requests" in ae.dry_run(FEW, model, **ALONE)
    assert ae.evaluate(FEW, model, **ALONE)[ACCURACY] > 0 and fake_vllm.requests() == []


def test_the_explorer_shades_sorts_and_crosses():
    paths = ["other", "<script>", "a", "z" * 40]
    data = [trajectory(f"t{number}", [call("Read", path=path)]) for number, path in enumerate(paths)]
    knowing, _ = forced(data, "knowing", BOTH, skill=1)
    browser = (explorer := ae.explore(knowing))._browser
    browser.controls["show"].value = "knew it, but did something else"
    assert list(explorer.selection.trajectory_id) == ["t1", "t2", "t3"]
    assert 'title="50%"' in browser.page.value and "<script" not in browser.page.value
    alone, _ = forced(data)
    browser = (explorer := ae.explore(alone, baseline=knowing))._browser
    browser.controls["metric"].value = BITS
    assert explorer.selection[BITS].is_monotonic_decreasing and len(explorer.selection) > 1
    assert "token missed" in browser.page.value and "as knowing expected it" in browser.page.value
    assert "token missed" in Path("results/toy/report.html").read_text()
    assert json.loads(Path("results/toy/summary.json").read_text())["likelihood"]["scored"] == 4
