"""What must reach a verdict, what makes another run, and what is refused, through the public API alone."""

import logging
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import ipywidgets as widgets
import pytest
from helpers import call, checkpoint, lines, save, says, trajectory, verdict
from released_program_e03aa56 import TEMPLATE
from toy_model import ToyModel

import agenteval as ae
from agenteval.inference.scripted import Response, ScriptedServer, chat_response

RIGHT, WRONG = [call("Read", path="a")], [call("Bash", command="make a")]
DATA = [trajectory(f"t{n}", RIGHT, RIGHT) for n in range(30)]
TASKS = [ae.Task(f"t{n}", f"Task {n}", must_match="yes") for n in range(10)]
EXACT, DECISION = "tool_call_exact_match_rate", "tool_decision_accuracy"


def replay(name, right, data=DATA, wrong=WRONG, **options):
    """A run that gives the reference's reply in the first `right` trajectories."""
    rows = [
        {"trajectory_id": row["id"], "step": step, "message": message if number < right else says(wrong)}
        for number, row in enumerate(data)
        for step, message in enumerate(one for one in row["messages"] if one["role"] == "assistant")
    ]
    return ae.evaluate(data, ae.Predictions(rows), name=name, **options)


def task_run(name, right, **options):
    def generate(task):
        return "yes" if int(task.id[1:]) < right else "no"

    return ae.run_task_eval(TASKS, generate, output_dir="results", name=name, **options)


def train(step, **files):
    """A checkpoint in `sft`. The files steer the stand-in for vLLM."""
    folder = checkpoint(Path(f"sft/checkpoint-{step}"), f"{step:08}".encode())
    for name, text in files.items():
        (folder / name).write_text(text)


def blocking(run):
    return {one.code for one in run.notices if one.severity == "blocking"}


def unwrapped(text):
    return " ".join(text.split())


def dropped(sweep):
    assert not sweep.failures
    return [run.summary["dropped"] for run in sweep]


@pytest.fixture
def logged():
    """The records that reach the library's logger."""
    records, handler, logger = [], logging.Handler(), logging.getLogger("agenteval")
    handler.emit = records.append
    logger.addHandler(handler)
    yield records
    logger.removeHandler(handler)


# A folder with several kinds of run


@pytest.fixture
def mixed():
    for name, right in {"replay-weak": 0, "replay-fair": 10, "replay-strong": 30}.items():
        replay(name, right)
    for name, right in {"tasks-weak": 0, "tasks-strong": 10}.items():
        task_run(name, right)


def test_a_mixed_folder_has_a_recommendation_for_each_kind(mixed):
    choice = ae.recommend("results")
    assert [choice.best, *(other.best for other in choice.others)] == ["replay-strong", "tasks-strong"]
    assert all(unwrapped(one.text) in unwrapped(repr(choice)) for one in (choice, *choice.others))
    assert ae.recommend("results", metric="code_pass_rate").best == "tasks-strong"
    assert ae.recommend("results", metric=EXACT).best == "replay-strong"


def test_the_replays_come_first_though_the_task_runs_are_more():
    for right in (0, 5, 10):
        task_run(f"tasks-{right}", right)
    replay("replay-weak", 0), replay("replay-strong", 30)
    replay("elsewhere", 3, [trajectory(f"other-{n}", RIGHT) for n in range(3)])
    choice = ae.recommend("results")
    assert choice.best == "replay-strong" and {other.best for other in choice.others} == {"tasks-10", "elsewhere"}


def test_a_mixed_folder_is_compared_within_each_kind(mixed, cli):
    table = ae.compare("results")
    assert all(a.split("-")[0] == b.split("-")[0] for a, b in zip(table.model_a, table.model_b, strict=True))
    decided = table[table.verdict.isin(["a", "b"])]
    assert {"action_score", "code_pass_rate"} <= set(decided.metric)
    done = cli("compare", "results")
    assert done.status == 0 and "replay-strong" in done.out and "tasks-strong" in done.out


def test_the_demos_folder_has_a_verdict_for_each_kind(cli):
    assert cli("demo", "--output_dir=results").status == 0
    choice = ae.recommend("results")
    assert choice.metric == "action_score" and choice.best
    assert "code_pass_rate" in [other.metric for other in choice.others if other.best]
    assert {"action_score", "code_pass_rate"} <= set(ae.compare("results").metric)
    assert cli("compare", "results").status == 0


# Runs that are unfit to rank

LONG = [{**row, "messages": [{"role": "system", "content": "Be careful. " * 1200}, *row["messages"]]} for row in DATA]


def counting(tokens):
    """A perfect run on a server that reports `tokens(request)` prompt tokens."""

    def answer(request):
        response = chat_response(says(RIGHT))
        response.body["usage"]["prompt_tokens"] = tokens(request)
        return response

    with ScriptedServer(answer) as server:
        return ae.evaluate(LONG, ae.Endpoint("tainted", server.url))


def trained_on_the_test_set():
    ae.mine(ae.load_run("results", "weak"), "mined.jsonl", levels=["different"])
    return replay("tainted", 30, LONG)


UNFIT = {
    "mined steps": ("contamination", trained_on_the_test_set),
    "a count that stops growing": ("history_cut", lambda: counting(lambda request: 4096)),
    "a count that is far too small": ("history_cut", lambda: counting(lambda request: 1000 + len(request["messages"]))),
}


@pytest.fixture(params=UNFIT)
def unfit(request):
    """The code of the notice of `tainted`, which has a perfect score, beside the sound runs `weak` and `fair`."""
    code, make = UNFIT[request.param]
    replay("weak", 0, LONG), replay("fair", 15, LONG)
    assert make()["action_score"] == 1
    return code


def test_an_unfit_run_is_not_ranked_and_the_verdict_says_why(logged, unfit, cli):
    choice = ae.recommend("results")
    assert (choice.best, choice.tied, list(choice.values.model)) == ("fair", [], ["fair", "weak"])
    assert list(choice.excluded) == ["tainted"] and "tainted" in choice.text
    assert len(choice.excluded["tainted"].split()) > 2
    assert ae.recommend("results", metric=EXACT).best == "fair"
    assert ae.recommend(ae.load_run("results", "tainted")).best is None
    assert unfit in [record.notice.code for record in logged]

    assert [blocking(ae.load_run("results", name)) for name in ("weak", "fair", "tainted")] == [set(), set(), {unfit}]
    assert blocking(ae.evaluate(name="tainted")) == {unfit}
    assert "tainted" in cli("compare", "results").out and "tainted" in repr(choice)


def test_an_unfit_run_wins_no_comparison(unfit):
    table = ae.compare("results", metrics=["action_score", EXACT])
    involved = (table.model_a == "tainted") | (table.model_b == "tainted")
    assert list(table.verdict[involved]) == ["unfit"] * 4 and list(table.verdict[~involved]) == ["a"] * 2
    stored = Path("results/model_analysis/model_comparison.csv").read_text().splitlines()
    assert all("unfit" in row for row in stored if "tainted" in row.split(",")[:2])


def test_the_gate_does_not_decide_on_an_unfit_run_or_baseline(unfit, cli):
    def gate(name, baseline):
        return cli("run", "--output_dir=results", f"--name={name}", f"--fail_if_worse_than={baseline}")

    assert [gate("fair", "weak").status, gate("weak", "fair").status] == [0, 3]
    for done in (gate("tainted", "fair"), gate("fair", "tainted")):
        assert done.status == 2 and "tainted" in done.err


def test_a_server_that_counts_every_token_blocks_nothing():
    run = counting(lambda request: 4000 + 20 * len(request["messages"]))
    assert blocking(run) == set() and ae.recommend(run, replay("weak", 0, LONG)).best == "tainted"


def test_mining_another_test_set_blocks_nothing():
    ae.mine(
        replay("on-training-data", 0, [trajectory(f"train-{n}", RIGHT) for n in range(3)]),
        "mined.jsonl",
        levels=["different"],
    )
    assert ae.recommend(replay("strong", 30), replay("weak", 0)).excluded == {}


@pytest.mark.parametrize("fault", [None, "contamination", "history_cut"])
def test_an_unfit_leader_drops_no_run(fake_vllm, fault):
    if fault == "contamination":
        ae.mine(replay("earlier", 0), "mined.jsonl", levels=["different"])
    train(1, reply="b")
    train(2, reply="a", prompt_tokens="4096" if fault == "history_cut" else "")
    done = ae.sweep(DATA, "sft", early_stop=True)
    assert dropped(done) == [None if fault else "checkpoint-2", None]
    best = {None: "checkpoint-2", "contamination": None, "history_cut": "checkpoint-1"}
    assert done.recommendation.best == best[fault] and repr(done)


# Whose fault a failed attempt is


def crashes(task):
    if int(task.id[1:]) >= 2:
        raise RuntimeError("The agent lost its way.")
    return "yes"


def test_a_crash_of_generate_is_a_failed_attempt():
    run = ae.run_task_eval(TASKS, crashes, output_dir="results", name="crashing")
    assert run["code_pass_rate"] == pytest.approx(0.2) and run["pass_at_k"]["1"] == pytest.approx(0.2)
    assert list(run.attempts.code_pass) == [True] * 2 + [False] * 8 and len(run["failed_tasks"]) == 8
    assert "The agent lost its way." in unwrapped(repr(run)) and blocking(run) == set()
    task_run("steady", 6)
    choice = ae.recommend("results")
    assert (choice.best, choice.excluded, list(choice.values.n)) == ("steady", {}, [10, 10])


def test_a_crash_of_generate_does_not_raise_the_completion_rate():
    def judge(task, attempt):
        return ae.Verdict("pass" if attempt.output == "yes" else "fail")

    tasks = [ae.Task(task.id, task.prompt, expected="A yes.") for task in TASKS]
    assert ae.run_task_eval(tasks, crashes, judge)["completion_rate"] == pytest.approx(0.2)


def test_a_servers_fault_leaves_a_task_run_incomplete_and_unranked_until_it_is_finished(cli):
    down = {f"Task {n}" for n in (1, 3, 5, 7)}

    def answer(request):
        return Response(500, "The engine is busy.") if request["messages"][-1]["content"] in down else "yes"

    def attempt():
        return ae.run_task_eval(TASKS, ae.agent(ae.Endpoint("m", server.url)), output_dir="results", name="served")

    task_run("steady", 6)
    with ScriptedServer(answer) as server:
        run = attempt()
        assert (run["scored"], run["error"], run["failed_tasks"]) == (6, 4, [])
        choice = ae.recommend("results")
        assert (choice.best, list(choice.values.n)) == ("steady", [10])
        assert list(choice.excluded) == ["served"] and "served" in choice.text and blocking(run)
        assert list(ae.compare("results", metrics="code_pass_rate").verdict) == ["unfit"]
        assert cli("compare", "results", "--fail_if_worse_than=steady").status == 2

        down.clear(), server.requests.clear()
        assert blocking(attempt()) == set() and len(server.requests) == 4
    assert ae.recommend("results").best == "served"


# A scorer that mostly raises


def fragile(step):
    """Raises on 54 of 60 steps."""
    return 1 / (int(step.trajectory_id[1:]) < 3) > 0


class Fragile(ae.Scorer):
    name, metrics = "own", (ae.Metric("fragile"),)

    def score(self, step):
        return float(fragile(step))


@pytest.mark.parametrize(("scorer", "metric"), [(fragile, "fragile"), (Fragile(), "own.fragile")])
def test_a_scorer_that_mostly_raised_decides_nothing_and_blocks_no_other_metric(cli, scorer, metric):
    weak, _ = replay("weak", 0, checks=[scorer]), replay("strong", 30, checks=[scorer])
    choice = ae.recommend("results", metric=metric)
    assert choice.best is None and sorted(choice.excluded) == ["strong", "weak"]
    assert "strong" in choice.text and "weak" in choice.text
    assert list(ae.compare("results", metrics=metric).verdict) == ["unfit"]
    gate = ["compare", "results", "--fail_if_worse_than=weak"]
    assert [cli(*gate, f"--primary_metric={metric}").status, cli(*gate).status] == [2, 0]
    for run in (weak, ae.evaluate(name="weak")):
        assert [(one.code, one.count) for one in run.notices if one.severity == "blocking"] == [("scorer_raised", 54)]

    choice = ae.recommend("results")
    assert (choice.best, choice.excluded) == ("strong", {})
    assert list(ae.compare("results", metrics="action_score").verdict) == ["a"]


def test_a_check_that_raised_on_half_of_the_steps_still_ranks():
    def reads(step):
        return step.calls[0].name == "Read" if step.step else step.calls[9]

    weak, strong = replay("weak", 0, checks=[reads]), replay("strong", 30, checks=[reads])
    assert ae.recommend(weak, strong, metric="reads").best == "strong"
    assert blocking(strong) == set() and ("warning", 30) in [(one.severity, one.count) for one in strong.notices]


# All that reaches the model is in the key


def serve(vllm_args, **options):
    return ae.evaluate(DATA[:1], ae.Checkpoint("sft/checkpoint-1", vllm_args=vllm_args), **options)


THINKING = """--default-chat-template-kwargs '{"enable_thinking": %s}'"""


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (THINKING % "true", THINKING % "false"),
        ("", THINKING % "false"),
        ("--default-chat-template-kwargs.enable_thinking=true", "--default-chat-template-kwargs.enable_thinking=false"),
        ("--logits-processors own.Ban", ""),
        ("", "--a-flag-of-a-later-vllm"),
    ],
)
def test_other_vllm_args_make_another_run(fake_vllm, before, after):
    train(1)
    serve(before)
    with pytest.raises(ae.InputError, match="checkpoint-1"):
        serve(after)
    assert len(fake_vllm.requests()) == 2
    serve(after, overwrite=True)
    assert len(fake_vllm.requests()) == 4


@pytest.mark.parametrize("flag", ["--config vllm.yaml", "--config=vllm.yaml"])
def test_another_config_file_makes_another_run(fake_vllm, flag):
    train(1)
    Path("vllm.yaml").write_text("dtype: bfloat16\n")
    serve(flag), serve(flag)
    assert len(fake_vllm.starts()) == 1
    Path("vllm.yaml").write_text("dtype: bfloat16\nquantization: fp8\n")
    with pytest.raises(ae.InputError, match="checkpoint-1"):
        serve(flag)


def test_vllm_args_that_cannot_change_a_reply_continue_the_run(fake_vllm):
    train(1)
    serve("--dtype half --gpu-memory-utilization 0.9")
    assert serve("--gpu-memory-utilization 0.5 --max-num-seqs 4 --dtype=half")["steps"]["scored"] == 2
    assert len(fake_vllm.starts()) == 1


@contextmanager
def reader_of_reasoning():
    """A model that knows every token if its prompt holds the hint, and otherwise none."""

    def answer(request):
        if "max_tokens" in request and "messages" in request:
            return says(RIGHT)
        hinted = "prompt_logprobs" in request and b"the hint" in bytes(request["prompt"])
        return Response(*ToyModel(skill=int(hinted), template=TEMPLATE, width=1)(request))

    with ScriptedServer(answer) as server:
        yield server


@pytest.mark.parametrize("eval_type", ["likelihood", "likelihood,rule_check"])
@pytest.mark.parametrize(("before", "after"), [("the hint", ""), ("", "the hint"), ("the hint", "no clue")])
def test_a_likelihood_is_asked_again_when_the_references_reasoning_changes(eval_type, before, after):
    def accuracy(reasoning):
        data = [trajectory(f"t{n}", {"tool_calls": RIGHT, "reasoning_content": reasoning}) for n in range(2)]
        return ae.evaluate(data, ae.Endpoint("toy", server.url), eval_type=eval_type)["call_token_accuracy"]

    with reader_of_reasoning() as server:
        assert [accuracy(before), accuracy(after)] == [before == "the hint", after == "the hint"]
        server.requests.clear()
        assert accuracy(after) == (after == "the hint") and server.requests == []


# A dropped run is considered again


def test_a_dropped_run_is_considered_again_under_another_metric(fake_vllm):
    data = [trajectory(f"t{n}", RIGHT, "Done.", "Done.") for n in range(30)]
    train(1, answer="Done."), train(2, reply="a")
    assert dropped(ae.sweep(data, "sft", early_stop=True, metric=EXACT)) == ["checkpoint-2", None]
    again = ae.sweep(data, "sft", early_stop=True, metric=DECISION)
    assert dropped(again) == [None, None] and again.recommendation.best == "checkpoint-1"
    assert len(fake_vllm.requests()) == 180


@pytest.mark.parametrize("replaced", [False, True])
def test_a_dropped_run_is_considered_again_once_its_leader_is_gone(fake_vllm, replaced):
    train(1, reply="b"), train(2, reply="a")
    assert dropped(ae.sweep(DATA, "sft", early_stop=True)) == ["checkpoint-2", None]
    shutil.rmtree("sft/checkpoint-2"), shutil.rmtree("results/checkpoint-2")
    Path("results/infer_out/checkpoint-2.jsonl").unlink()
    train(2 if replaced else 3, answer="No.")
    again = ae.sweep(DATA, "sft", early_stop=True)
    assert dropped(again)[0] is None and again.recommendation.best == "checkpoint-1"
    assert again.runs[0]["steps"]["scored"] == 60


# Advice fits the run and the caller

FLAG = re.compile(r"--[a-z_]+")


def shown(run):
    return " ".join([repr(run), *run.summary["warnings"]])


@pytest.mark.parametrize("eval_type", ["likelihood", "rule_check", "likelihood,rule_check"])
def test_a_run_dropped_on_purpose_is_not_told_to_fill_its_gaps(fake_vllm, eval_type):
    train(1, skill="0.1", reply="b"), train(2, skill="0.9", reply="a")
    metric = "call_token_accuracy" if "likelihood" in eval_type else None
    done = ae.sweep(DATA, "sft", eval_type=eval_type, early_stop=True, metric=metric)
    assert dropped(done) == ["checkpoint-2", None]
    for run in (done.runs[0], ae.evaluate(name="checkpoint-1")):
        assert "checkpoint-2" in repr(run)
        assert not re.search("eval_type|unscored_steps", shown(run))
    assert FLAG.findall(repr(done) + repr(done.runs[0])) == []


TOO_LONG = Response(400, {"error": {"message": "This model's maximum context length is 100 tokens."}})
IN_TEXT = '<tool_call>{"name": "Read", "arguments": {"path": "a"}}</tool_call>'


@pytest.mark.parametrize(
    ("reply", "argument"),
    [
        (chat_response("I wi", "length", 1024), "output_length"),
        (TOO_LONG, "on_overflow"),
        (IN_TEXT, "parse_text_calls"),
    ],
    ids=["cut off", "too long", "calls in the text"],
)
def test_advice_names_an_argument_in_python_and_a_flag_on_the_command_line(logged, cli, reply, argument):
    with ScriptedServer(lambda request: reply if request["messages"][-1]["content"][-1] == "1" else says(RIGHT)) as one:
        run = ae.evaluate(DATA[:5], ae.Endpoint("m", one.url))
    in_python = " ".join([repr(run), *(record.getMessage() for record in logged)])
    assert argument in repr(run) and FLAG.findall(in_python) == []
    done = cli("run", "--output_dir=results")
    assert f"--{argument}" in done.out + done.err
    assert FLAG.findall(repr(ae.load_run("results"))) == []


def test_advice_on_a_task_run_names_an_argument_in_python():
    with ScriptedServer(lambda request: "yes") as server:
        run = ae.run_task_eval(TASKS[:2], ae.agent(ae.Endpoint("m", server.url)), trials=2)
    assert "temperature" in repr(run) and FLAG.findall(repr(run)) == []


# A run that is overwritten under an open explorer


def inside(widget, kind):
    found = [widget] if isinstance(widget, kind) else []
    return found + [one for child in getattr(widget, "children", ()) for one in inside(child, kind)]


def press_export(explorer, run):
    [button] = [one for one in inside(explorer, widgets.Button) if one.description == "Export"]
    button.click()


EXPORTS = {
    "export": lambda explorer, run: explorer.export("failures.jsonl"),
    "the explorer's mine": lambda explorer, run: explorer.mine("failures.jsonl", "dpo"),
    "ae.mine": lambda explorer, run: ae.mine(run, "failures.jsonl", "dpo"),
    "the button": press_export,
}


@pytest.mark.parametrize("way", EXPORTS)
def test_an_overwritten_run_is_not_exported(way):
    run = replay("run", 0, DATA[:3], wrong=[call("Read")])
    explorer = ae.explore(run)
    EXPORTS[way](explorer, run)
    assert lines("failures.jsonl")
    Path("failures.jsonl").unlink()

    replay("run", 3, DATA[:3], overwrite=True)
    if way == "the button":
        press_export(explorer, run)
        assert any("ae.explore" in one.value for one in inside(explorer, widgets.HTML))
    else:
        with pytest.raises(ae.AgentEvalError):
            EXPORTS[way](explorer, run)
    assert not Path("failures.jsonl").exists()


@pytest.mark.parametrize("overwritten", ["never", "before the tab is opened", "after the tab is opened"])
@pytest.mark.parametrize("kind", ["replay", "tasks"])
def test_an_overwritten_run_takes_no_label(kind, overwritten):
    def make(right):
        if kind == "tasks":
            return task_run("run", right, overwrite=True)
        return replay("run", right, DATA[:3], overwrite=True)

    explorer = ae.explore(make(0))
    if overwritten == "before the tab is opened":
        make(10)
    inside(explorer, widgets.Tab)[0].selected_index = 1
    if overwritten == "after the tab is opened":
        make(10)
    for buttons in inside(explorer, widgets.ToggleButtons)[:1]:
        buttons.value = buttons.options[0]
    labels = Path("results/run/labels.jsonl")
    assert len(lines(labels) if labels.exists() else []) == (overwritten == "never")
    assert overwritten == "never" or any("ae.explore" in one.value for one in inside(explorer, widgets.HTML))


# What a check is shown


def test_a_historys_calls_are_read_as_a_replys_are():
    def repeats(step):
        earlier = [(one.name, one.arguments) for message in step.history for one in message.calls]
        return (step.calls[0].name, step.calls[0].arguments) in earlier

    def as_released(step):
        return sum(one["function"]["name"] == "Read" for message in step.history for one in message.tool_calls)

    run = replay("run", 1, DATA[:2], checks=[repeats, as_released])
    assert list(run.steps.as_released) == [0, 1, 0, 1]
    assert list(run.steps.repeats) == [0, 1, 0, 0]


# Faults that every other test lets through


@pytest.mark.parametrize(("agreeing", "status"), [(30, "uncalibrated"), (39, "uncalibrated"), (41, "calibrated")])
def test_a_judge_is_calibrated_from_a_kappa_of_six_tenths(agreeing, status):
    pairs = [("pass", "fail"), ("fail", "pass")]
    sheet = [{"human": own, "judge": own if n < agreeing else other} for own, other in pairs for n in range(50)]
    found = ae.calibrate(sheet)
    assert (found.table.kappa.item(), found.status) == (pytest.approx(agreeing / 25 - 1), status)


def test_intervals_are_adjusted_as_the_p_values_are():
    data = [trajectory(f"t{n}", RIGHT) for n in range(40)]
    a, b, c = (replay(name, right, data) for name, right in {"a": 10, "b": 16, "c": 10}.items())
    alone, among_three = (ae.compare(*runs, metrics=EXACT).iloc[0] for runs in ((a, b), (a, b, c)))
    assert (alone.verdict, among_three.verdict) == ("b", "unclear")
    assert among_three.low < 0 < alone.low and alone.high < among_three.high


@pytest.mark.parametrize(("right", "beaten"), [(0, False), (30, True)])
def test_only_a_run_above_the_trivial_baseline_beats_it(right, beaten):
    run = replay("run", right, [trajectory(f"t{n}", RIGHT, "Done.") for n in range(30)])
    baseline = run.summary["baselines"]["action_score"]
    assert baseline["p_value"] < 0.05 and (baseline["difference"] > 0, baseline["beaten"]) == (beaten, beaten)


@pytest.mark.parametrize(("price", "dollars"), [((2, 10, 0.5), 0.9), ((2, 10), 2.1)])
def test_a_cached_token_is_billed_once(price, dollars):
    response = chat_response(says(RIGHT), tokens=10_000)
    response.body["usage"] |= {"prompt_tokens": 1_000_000, "prompt_tokens_details": {"cached_tokens": 800_000}}
    with ScriptedServer(lambda request: response) as server:
        run = ae.evaluate([trajectory("t", RIGHT)], ae.Endpoint("m", server.url, price=price))
    assert run.summary["cost_usd"] == pytest.approx(dollars)


@pytest.mark.parametrize("tasks", [False, True])
def test_a_run_with_many_failed_requests_does_not_lead_early_stopping(fake_vllm, tasks):
    train(1, answer="no")
    train(2, answer="yes" if tasks else "", fails=r"^t\d*[05] ")
    suite = save(Path("suite.jsonl"), [{"prompt": f"t{n} ?", "must_match": "yes"} for n in range(30)])
    done = ae.sweep(suite if tasks else DATA, "sft", early_stop=True, tasks=tasks)
    counts = done.runs[1].summary["tasks" if tasks else "steps"]
    assert counts["scored"] == 4 * counts["error"] > 0 and dropped(done) == [None, None]


def test_a_verdict_and_a_label_belong_to_the_calls_that_were_judged():
    def judged(wrong):
        judge = ae.Endpoint("judge", server.url)
        return replay("run", 0, [trajectory("t", RIGHT)], wrong, eval_type="llm_msg", judge=judge, overwrite=True)

    with ScriptedServer(lambda request: verdict(1 if "make a" in str(request["messages"]) else 5)) as server:
        first = judged(WRONG)
        assert ae.calibrate(first, [{"trajectory_id": "t", "step": 0, "action_validity": 1}]).table.labels.sum() == 1
        second = judged([call("Bash", command="cat a")])
    assert (first["llm_msg.action_validity"], second["llm_msg.action_validity"]) == (1, 5)
    with pytest.raises(ae.InputError, match="labels"):
        ae.calibrate(second)
