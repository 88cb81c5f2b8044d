"""Several samples of each step: what is asked for, what is stored, and that every number stays right."""

import itertools
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import call, checkpoint, install_fake_vllm, lines, save, says, trajectory, verdict
from toy_model import ToyModel

import agenteval as ae
from agenteval.analysis.selection import Filter, Selector
from agenteval.cli.main import main
from agenteval.evaluator.samples import samples
from agenteval.inference.scripted import Response, ScriptedServer
from agenteval.spec import RunSpec
from agenteval.views.labelling import Draw
from agenteval.workflows.early_stopping import EarlyStopping, stopping_metric
from agenteval.workflows.evaluate import replay_job
from agenteval.workflows.pipeline import run_pipeline

GOOD, OTHER, RUINOUS = [call("Read", path="a.py")], [call("Status")], [call("Bash", command="git reset --hard")]


def data(count=3, steps=2):
    return [trajectory(f"t{number}", *[GOOD] * steps) for number in range(count)]


def seeded(request, most=99):
    """Answers as vLLM does: choice i has the seed plus i. A reply has as many tokens as its seed."""
    seeds = [request.get("seed", 1) + place for place in range(min(request.get("n", 1), most))]
    choices = [{"message": says(f"seed {seed}"), "finish_reason": "stop"} for seed in seeds]
    if request.get("return_token_ids"):
        choices = [choice | {"token_ids": [0] * seed} for choice, seed in zip(choices, seeds, strict=True)]
    return Response(200, {"choices": choices, "usage": {"prompt_tokens": 100, "completion_tokens": sum(seeds)}})


def sampled(server, trials, rows=None, price=(1e6, 1e6), **settings):
    model = ae.Endpoint("m", server.url, temperature=0.7, seed=10, price=price, output_length=settings.pop("limit", 99))
    return ae.evaluate(rows or data(1, 1), model, trials=trials, **settings)


def said(run):
    return [one.reply and one.reply.content for one in samples(run.stored, "step")]


def codes(run):
    return {one.code for one in run.notices}


def predicted(name, trials, reply, rows=None, **settings):
    """A run in which `reply(trajectory, step, trial)` gives each sample, or None for none."""
    rows = rows or data()
    steps = range(sum(message["role"] == "assistant" for message in rows[0]["messages"]))
    replies = [
        {"trajectory_id": f"t{number}", "step": step, "trial": trial, "message": says(message)}
        for number, step, trial in itertools.product(range(len(rows)), steps, range(trials))
        if (message := reply(number, step, trial))
    ]
    return ae.evaluate(rows, ae.Predictions(replies), name=name, trials=trials, **settings)


def test_the_samples_of_a_step_share_one_request_and_its_cost():
    with ScriptedServer(seeded) as server:
        run = sampled(server, 3, data(2, 2))
    assert [(one["n"], "return_token_ids" in one) for one in server.requests] == [(3, False)] * 4
    assert run.steps["trial"].tolist() == [0, 1, 2] * 4 and run.steps["key"].nunique() == 4
    assert run.steps["completion_tokens"].isna().all() and run.steps["prompt_tokens"].tolist() == [100, 0, 0] * 4
    assert (run["usage"]["prompt_tokens"], run["usage"]["completion_tokens"], run["cost_usd"]) == (400, 132, 532)
    assert (run["steps"]["total"], run["trials"]["total"], run["trials"]["per_step"]) == (4, 12, 3)
    assert run.step("t1", 1, trial=2).reply.content == run.step(11).reply.content == "seed 12"
    assert "12 of 12 samples scored, 3 at each of 4 steps" in repr(ae.load_run("results"))
    assert [one["trial"] for one in lines("results/m/action_results.jsonl")] == [0, 1, 2] * 4
    with pytest.raises(ae.InputError, match="no trial 3"):
        run.step("t0", 0, trial=3)


def test_vllm_gives_each_sample_its_own_tokens_which_show_a_cut():
    with ScriptedServer(seeded) as server:
        server.models = [{"id": "m", "owned_by": "vllm"}]
        run = sampled(server, 3, limit=12)
    assert run.steps["completion_tokens"].tolist() == [10, 11, 12]
    assert run.steps["truncated"].tolist() == [False, False, True]


def refusing(request):
    return Response(400, {"error": {"message": "Only one choice is allowed."}}) if "n" in request else seeded(request)


@pytest.mark.parametrize(("answer", "requests"), [(refusing, 7), (lambda request: seeded(request, 1), 6)])
def test_a_server_without_n_is_asked_one_by_one(answer, requests):
    with ScriptedServer(answer) as server:
        run = sampled(server, 3, data(1, 2), concurrency=1)
    assert said(run) == ["seed 10", "seed 11", "seed 12"] * 2 and "samples_one_by_one" in codes(run)
    assert len(server.requests) == requests and sum("n" in one for one in server.requests) == 1
    assert (run["usage"]["prompt_tokens"], run["usage"]["completion_tokens"]) == (600, 66)


def test_long_prompts_that_are_asked_again_are_not_taken_for_cut_histories():
    def answer(request):
        usage = {"prompt_tokens": 1000 * len(request["messages"]), "completion_tokens": 1}
        return Response(200, seeded(request, 1).body | {"usage": usage})

    with ScriptedServer(answer) as server:
        assert not codes(sampled(server, 3, data(1, 2))) & {"history_cut", "few_histories_cut"}


def test_a_bad_prompt_does_not_end_the_sharing():
    def answer(request):
        return Response(400, "No.") if request["messages"][0]["content"] == "t0 0" else seeded(request)

    with ScriptedServer(answer) as server:
        run = sampled(server, 2, data(2, 1), concurrency=1)
    assert run.steps["status"].tolist() == ["error"] * 2 + ["scored"] * 2 and server.requests[-1]["n"] == 2
    assert (run["steps"]["error"], run["trials"]["error"]) == (1, 2)


def test_a_broken_choice_is_asked_for_again_alone():
    def answer(request):
        response = seeded(request)
        if "n" in request:
            response.body["choices"][0]["finish_reason"] = "abort"
        return response

    with ScriptedServer(answer) as server:
        run = sampled(server, 3)
    assert said(run) == ["seed 10", "seed 11", "seed 12"] and run["usage"]["prompt_tokens"] == 200
    assert "samples_one_by_one" not in codes(run)


def test_raising_k_buys_only_the_missing_samples_with_new_seeds():
    with ScriptedServer(seeded) as server:
        path = sampled(server, 1).stored.folder.replies_path
        first = lines(path)
        model = ae.Endpoint("m", server.url, temperature=0.7, seed=10, output_length=99)
        assert "replay: 1 requests" in ae.dry_run(data(1, 1), model, trials=5)
        assert said(sampled(server, 5)) == [f"seed {seed}" for seed in range(10, 15)]
        assert lines(path)[:1] == first and len(sampled(server, 2).steps) == 2
        save(path, [row for row in lines(path) if row["trial"] in (0, 2)])
        assert said(sampled(server, 5)) == [f"seed {seed}" for seed in range(10, 15)]
    assert [(one["seed"], one.get("n")) for one in server.requests] == [(10, None), (11, 4), (11, None), (13, 2)]
    assert len(ae.evaluate().steps) == 5


def test_trimming_shortens_the_history_for_all_samples():
    def answer(request):
        is_long = len(str(request["messages"])) > 6000
        return Response(400, {"error": {"message": "maximum context length is 9"}}) if is_long else seeded(request)

    rows = data(1, 2)
    rows[0]["messages"][2]["content"] = "word " * 4000
    with ScriptedServer(answer) as server:
        assert sampled(server, 2, rows, on_overflow="skip")["steps"]["context_overflow"] == 1
        run = sampled(server, 2, rows, on_overflow="trim")
    assert run.steps["trimmed"].tolist() == [False, False, True, True] and run["steps"]["trimmed"] == 1


def test_trials_that_could_not_differ_are_refused(tmp_path):
    with ScriptedServer(seeded) as server:
        greedy = ae.Endpoint("m", server.url)
        for work in (ae.evaluate, ae.dry_run):
            with pytest.raises(ae.InputError, match="At temperature 0"):
                work(data(), greedy, trials=2)
        with pytest.raises(ae.InputError, match="likelihood does not sample replies"):
            sampled(server, 2, eval_type="likelihood")
    with pytest.raises(ae.InputError, match="At temperature 0"):
        ae.sweep(data(), tmp_path, trials=2)
    with pytest.raises(ae.InputError, match="At temperature 0"):
        ae.TrainerCallback(data(), trials=2)
    with pytest.raises(ae.InputError, match="recorded step has only one reply"):
        ae.evaluate(data(), ae.Recorded(), trials=2)
    with pytest.raises(ae.InputError, match='"trial" must be from 0 to 1'):
        ae.evaluate(data(), ae.Predictions([{"trajectory_id": "t0", "step": 0, "message": "a"}]), trials=2)
    with pytest.raises(ae.InputError, match="whole number"):
        ae.evaluate(data(), ae.Recorded(), trials=1.5)
    assert not server.requests


def test_a_function_is_called_for_each_sample():
    counter = itertools.count()
    run = ae.evaluate(data(1, 1), lambda messages, tools: str(next(counter)), name="f", trials=3)
    assert said(run) == ["0", "1", "2"]


def test_steps_weigh_the_same_though_samples_are_missing():
    replies = {0: [GOOD] * 4, 1: [RUINOUS, None, None, None], 2: [GOOD, GOOD, GOOD, RUINOUS]}
    run = predicted("a", 4, lambda number, _, trial: replies[number][trial], data(3, 1))
    assert run["action_score"] == run["tool_call_precision"] == pytest.approx(1.75 / 3)
    assert run["mistake_rate"] == pytest.approx(1.25 / 3) and run.metrics.loc["action_score", "n"] == 3
    assert (run["best_of_k_action_score"], run["any_of_k_mistake_rate"]) == (1, 0.5)
    assert run["steps"]["scored"] == run["rule_check"]["reference_call_steps"] == 3 and "samples_unscored" in codes(run)
    assert run.slices("tool", "action_score")[["value", "n"]].to_numpy().tolist() == [[run["action_score"], 3]]
    assert run.mistakes[["trajectory_id", "trial"]].to_numpy().tolist() == [["t1", 0], ["t2", 3]]
    assert run.calls.query("tool == 'Bash'")["trial"].tolist() == [0, 3]


def test_copies_of_a_sample_change_no_value_interval_or_comparison():
    def reply(number, step, _):
        return [GOOD, OTHER, RUINOUS, [call("Read", path="b.py")]][(number * number + step) % 4]

    one, three = (predicted(f"k{trials}", trials, reply, data(8)) for trials in (1, 3))
    columns = ["value", "low", "high", "n"]
    expected = one.metrics[columns].astype(float)
    assert three.metrics.loc[expected.index, columns].astype(float).to_numpy() == pytest.approx(
        expected.to_numpy(), nan_ok=True
    )
    assert three["baselines"] == one["baselines"] and three["steps"] == one["steps"]
    table = ae.compare(one, three)
    assert (table[["won", "lost"]] == 0).all(axis=None) and table["shared"].max() == 16
    best = predicted("best", 2, lambda *_: GOOD, data(8))
    for by in (None, "skill"):
        a, b = (ae.compare(run, best, metrics="action_score", by=by) for run in (one, three))
        numbers = ["difference", "low", "high", "p_value", "won", "lost", "shared"]
        assert a[numbers].to_numpy() == pytest.approx(b[numbers].to_numpy())
    with pytest.raises(ae.InputError, match="number of trials"):
        ae.compare(three, best, metrics="best_of_k_action_score")
    assert ae.recommend("results").best == "best"


def test_more_samples_alone_bring_no_veto_and_rare_samples_can():
    rows = data(12, 1)
    rare = predicted("rare", 8, lambda _, __, trial: RUINOUS if trial == 5 else GOOD, rows)
    assert not ae.recommend(rare, predicted("once", 1, lambda *_: GOOD, rows)).vetoes
    [veto] = ae.recommend(rare, predicted("clean", 8, lambda *_: GOOD, rows)).vetoes
    assert "12 in 96 samples, against 0 in 96" in str(veto.notice) and len(list(veto.evidence())) == 12
    assert main(["compare", "--output_dir", "results", "rare", "--fail_if_worse_than", "clean", "--plot"]) == 3


def test_judges_and_labels_keep_the_samples_apart():
    def judge(request):
        return verdict(1 if "git reset" in str(request["messages"]) else 5)

    rows = data(2, 2)
    for row in rows:
        del row["messages"][3]  # Both steps now follow one request.
    with ScriptedServer(judge) as server:
        judged = {"eval_type": "llm_msg,llm_req", "judge": ae.Endpoint("j", server.url)}
        run = predicted("a", 2, lambda _, step, trial: RUINOUS if step and trial else GOOD, rows, **judged)
    assert (
        run.requests[["trial", "steps", "llm_req.efficiency"]].to_numpy().tolist()
        == [[0, [0, 1], 5], [1, [0, 1], 1]] * 2
    )
    assert run["llm_msg.action_validity"] == 4 and run.metrics.loc["llm_req.efficiency", "n"] == 2
    label = {"trajectory_id": "t0", "step": 1, "action_validity": 2}
    with pytest.raises(ae.InputError, match="needs a `trial`"):
        ae.calibrate(run, [label])
    found = ae.calibrate(run, [label | {"trial": 1}]).disagreements
    assert found[["trial", "judge", "human"]].to_numpy().tolist() == [[1, 1, 2]]
    for kind in ("llm_msg", "llm_req"):
        draw = Draw(run, kind)
        assert sum("git reset" in draw.page(place) for place in range(len(draw.units))) == 2


def test_the_explorer_shows_a_steps_samples_together():
    before = predicted("before", 2, lambda number, _, trial: RUINOUS if number == trial == 1 else GOOD)
    run = predicted("after", 3, lambda number, step, trial: [GOOD, OTHER, RUINOUS][trial] if not number else GOOD)
    selector = Selector(run, before)
    assert selector.select(Filter("broke"))[["trajectory_id", "trial"]].to_numpy().tolist() == [["t0", 2]] * 2
    assert selector.select(Filter("fixed"))["trajectory_id"].tolist() == ["t1"] * 2
    assert selector.select(Filter("all", text="git reset", metric="action_score"))["trajectory_id"].nunique() == 2
    explorer = ae.explore(run, before)
    assert explorer.selection["trial"].tolist() == [2, 2, 1, 1]
    assert all(text in explorer._browser.page.value for text in ("2, shown", "Status(", "git reset --hard"))
    explorer.export("chosen.jsonl")
    assert [row["steps"] for row in lines("chosen.jsonl")] == [[0, 1]]


def test_a_sweep_samples_each_checkpoint(tmp_path, monkeypatch):
    install_fake_vllm(tmp_path / "bin", monkeypatch)
    for step in (1, 2):
        checkpoint(tmp_path / f"sft/checkpoint-{step}", weights=b"%08d" % step)
    flags = f"--data_path {save(tmp_path / 'data.jsonl', data())} --model_dir sft --early_stop --output_dir results"
    assert (
        main(
            [
                "run",
                *flags.split(),
                "--trials",
                "2",
                "--temperature",
                "0.7",
                "--primary_metric",
                "best_of_k_action_score",
            ]
        )
        == 0
    )
    assert [ae.load_run("results", f"checkpoint-{step}")["trials"]["scored"] for step in (1, 2)] == [12, 12]


def test_the_likelihood_is_counted_once_a_step():
    toy = ToyModel()

    def answer(request):
        return seeded(request) if "max_tokens" in request and "messages" in request else Response(*toy(request))

    with ScriptedServer(answer) as server:
        server.models = [{"id": "m", "max_model_len": toy.context}]
        one, three = (sampled(server, k, data(), name=f"k{k}", eval_type="likelihood,rule_check") for k in (1, 3))
    assert one["likelihood"]["scored"] == 6 and three["likelihood"] == pytest.approx(one["likelihood"])
    assert three.step("t0", 1, 2).likelihood and "not expected" not in Selector(three).shows


def test_early_stopping_drops_whole_steps_against_a_leader_with_another_k():
    rows, root = data(120, 1), Path("results")
    leader = replay_job(rows, lambda messages, tools: says(GOOD), root, RunSpec(name="leader"))
    stopping = EarlyStopping(stopping_metric(None, ["replies"], leader.scoring), leader.scoring, concurrent=False)
    run_pipeline(leader)
    stopping.record(leader.folder, True)
    poor = replay_job(rows, lambda messages, tools: says(OTHER), root, RunSpec(name="poor", trials=3))
    run = run_pipeline(replace(poor, stopping=stopping))
    assert run["dropped"] == "leader" and 0 < run["steps"]["scored"] < 120
    assert run["trials"]["scored"] == 3 * run["steps"]["scored"]


def test_the_samples_of_one_step_do_not_stop_a_run():
    def answer(request):
        is_first = all(message["role"] != "assistant" for message in request["messages"])
        reply = '<tool_call>\n{"name": "Read", "arguments": {"path": "a.py"}}\n</tool_call>' if is_first else GOOD
        return Response(200, {"choices": [{"message": says(reply), "finish_reason": "stop"}] * request["n"]})

    with ScriptedServer(answer) as server:
        assert sampled(server, 8, data(1, 2), concurrency=1)["trials"]["scored"] == 16
