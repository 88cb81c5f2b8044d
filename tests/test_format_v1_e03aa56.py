"""A folder that commit e03aa56 wrote, with every kind of run, and the upgrade of all the frozen folders.

`released_program_e03aa56.py` wrote the folder. `released_tables_e03aa56.json` holds `frozen.tables` of each run, as
that commit gave them. Neither the folder nor that file is ever regenerated.
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import chdir, suppress
from itertools import count
from pathlib import Path

import pytest
import released_program_e03aa56 as program
from frozen import assert_includes, contents, layout, leaves, tables
from helpers import install_fake_vllm, lines, sandbox, save

import agenteval as ae
from agenteval.inference.scripted import ScriptedServer

TESTS = Path(__file__).parent
FROZEN = TESTS / "format_v1_e03aa56"
TABLES = json.loads((TESTS / "released_tables_e03aa56.json").read_bytes())


@pytest.fixture
def stored():
    return shutil.copytree(FROZEN, Path("results"))


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """The folder that the same program writes today."""
    sandbox()
    root = tmp_path_factory.mktemp("fresh")
    with pytest.MonkeyPatch.context() as patch, chdir(root), ScriptedServer(program.answer) as server:
        patch.setenv("AGENTEVAL_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
        install_fake_vllm(root / "bin", patch)
        program.run(server.url)
    return root / "results"


def is_promised(path):
    """Must this place in a summary keep its value? Wording, versions and the method of intervals may change."""
    if path[0] in ("format_version", "failures", "warnings", "intervals") or path[:2] == ("versions", "agenteval"):
        return False
    if path == ("outcome", "judge", "id"):  # A hash of the function, which the upgrade may renew.
        return False
    if path[0] == "metrics":
        return path[2] in ("name", "bounds", "higher_is_better", "is_rate", "untrusted")
    return path[:2] != ("origin", "warnings") and not str(path[-1]).endswith(("_low", "_high"))


def assert_whole(run):
    released = json.loads((FROZEN / run.name / "summary.json").read_bytes())
    assert released.keys() <= run.summary.keys()
    assert released["intervals"].keys() <= run.summary["intervals"].keys()
    assert_includes(run.summary, {path: value for path, value in leaves(released) if is_promised(path)})
    assert_includes(tables(run), dict(leaves(TABLES[run.name])))


def test_every_run_opens_whole_twice_and_no_file_changes(stored):
    assert sorted(TABLES) == sorted(path.parent.name for path in FROZEN.glob("*/run.json"))
    for name in [*TABLES] * 2:
        assert_whole(ae.load_run("results", name))
    assert contents(stored) == contents(FROZEN)


READER = """
import json, os, sys
from pathlib import Path
import agenteval as ae
from frozen import tables

assert not os.access("results", os.W_OK)
runs = [ae.load_run(path.parent) for path in sorted(Path("results").glob("*/run.json"))]
pair = [ae.load_run("results", name) for name in sys.argv[1:]]
assert all(map(repr, runs)) and len(ae.compare(*pair)) and ae.recommend(*pair).best and len(ae.explore(*pair).selection)
Path("seen.json").write_text(json.dumps({run.name: [run.summary, tables(run)] for run in runs}))
"""


@pytest.mark.parametrize(
    ("folder", "pair"),
    [
        ("format_v1", ["scripted", "imported"]),
        ("format_v1_functions", ["judged", "named-rule"]),
        ("format_v1_e03aa56", ["judged", "own-rules"]),
    ],
)
def test_a_folder_opens_whole_on_a_read_only_disk(folder, pair):
    sandbox()
    results = shutil.copytree(TESTS / folder, Path("results").absolute())
    read_only = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", results, results]
    path = os.pathsep.join([str(TESTS), str(Path(ae.__file__).parents[1])])
    subprocess.run([*read_only, sys.executable, "-c", READER, *pair], check=True, env=os.environ | {"PYTHONPATH": path})
    runs = [ae.load_run(path.parent) for path in results.glob("*/run.json")]
    expected = json.dumps({run.name: [run.summary, tables(run)] for run in runs})
    assert json.loads(Path("seen.json").read_text()) == json.loads(expected)


def test_grading_again_without_the_functions_keeps_what_they_gave(stored):
    for name in TABLES:
        assert_whole(ae.evaluate(name=name))
    for name in TABLES:
        assert_whole(ae.load_run("results", name))


@pytest.mark.parametrize("regraded", [False, True])
@pytest.mark.parametrize(
    ("name", "kind", "labels", "agreement"),
    [
        ("judged", "llm_msg", 2, 0.5),
        ("judged", "llm_req", 1, 1),
        ("function-tasks", "outcome", 2, 0),
        ("agent-tasks", "outcome", 2, 0.5),
    ],
)
def test_labels_still_belong_to_their_replies(stored, name, kind, labels, agreement, regraded):
    run = ae.evaluate(name=name) if regraded else ae.load_run("results", name)
    table = ae.calibrate(run, eval_type=kind).table
    assert table.query("labels > 0")[["labels", "agreement"]].to_numpy().tolist() == [[labels, agreement]]


@pytest.mark.parametrize("regraded", [False, True])
def test_the_ceiling_the_dropped_run_and_the_mined_steps_are_remembered(stored, regraded):
    for name in ("teacher", "checkpoint-1", "after-mining", "served") if regraded else ():
        ae.evaluate(name=name)
    runs = {name: ae.load_run("results", name) for name in TABLES}
    assert ae.recommend(runs["checkpoint-1"], runs["checkpoint-2"]).dropped == ["checkpoint-1"]
    choice = ae.recommend(runs["teacher"], runs["after-mining"], runs["served"])
    assert (choice.ceiling["model"], choice.best, list(choice.excluded)) == ("teacher", "served", ["after-mining"])
    blocking = [(name, one.code) for name in runs for one in runs[name].notices if one.code == "contamination"]
    assert blocking == [("after-mining", "contamination")]


@pytest.mark.parametrize("regraded", [False, True])
def test_the_same_program_buys_no_reply_attempt_likelihood_or_verdict(stored, fake_vllm, regraded):
    sandbox()
    for name in TABLES if regraded else ():
        ae.evaluate(name=name)
    program.GENERATED.clear()
    with ScriptedServer(program.answer) as server:
        runs = program.run(server.url)
    assert (server.requests, program.GENERATED, fake_vllm.starts()) == ([], [], [])
    assert runs.keys() == TABLES.keys()
    for run in runs.values():
        assert_whole(run)


def test_the_dropped_run_is_finished_with_only_its_missing_replies(stored, fake_vllm):
    program.write_checkpoint("sft/checkpoint-1", "z.md")
    program.write_checkpoint("sft/checkpoint-2", "a.py")
    done = ae.sweep(program.write_wide_testset(), "sft", "results")
    assert [(run["steps"]["scored"], run["dropped"]) for run in done] == [(20, None), (20, None)]
    assert len(fake_vllm.requests()) == 20 - len(lines(FROZEN / "infer_out/checkpoint-1.jsonl"))


def test_a_stored_likelihood_is_asked_again_without_the_references_reasoning(stored):
    data = lines(program.write_testset())
    for message in (message for row in data for message in row["messages"]):
        message.pop("reasoning_content", None)
    with ScriptedServer(program.answer) as server:
        model = ae.Endpoint("skilled-toy", server.url)
        run = ae.evaluate(data, model, name="likelihood-alone", eval_type="likelihood")
        assert server.requests and run["likelihood"]["scored"] == 4
        assert run["likelihood"] == ae.evaluate(data, model, name="anew", eval_type="likelihood")["likelihood"]


def test_a_stored_checkpoint_run_still_refuses_another_precision(stored, fake_vllm):
    other = ae.Checkpoint(program.write_checkpoint("weights", "a.py"), vllm_args="--dtype float32 --max-num-seqs 8")
    with pytest.raises(ae.InputError, match="served"):
        ae.evaluate(program.write_testset(), other, name="served")
    assert_whole(ae.load_run("results", "served"))


@pytest.mark.parametrize(
    ("name", "metrics"),
    [
        ("judged", ["action_score", "llm_msg.action_validity", "llm_req.efficiency"]),
        ("checked", ["speaks", "reads_c", "depth"]),
        ("own-scorer", ["size.chars", "size.words"]),
        ("own-rules", ["tool_call_equivalent_match_rate"]),
        ("own-actions", ["action_score"]),
        ("both", ["action_score", "likelihood.call_token_accuracy"]),
        ("likelihood-alone", ["likelihood.call_token_accuracy", "likelihood.call_bits_per_byte"]),
        ("served", ["tool_call_exact_match_rate"]),
        ("function-tasks", ["completion_rate", "code_pass_rate", "avg_tool_calls"]),
        ("agent-tasks", ["completion_rate", "code_pass_rate", "avg_tool_calls"]),
    ],
)
def test_a_new_run_can_be_compared_with_an_old_one(stored, fresh, name, metrics):
    old = ae.load_run("results", name)
    table = ae.compare(old, ae.load_run(fresh, name), metrics=metrics)
    assert list(table.difference) == [0] * len(metrics) and (table.shared > 0).all()
    assert list(table.value_a) == pytest.approx([old[metric] for metric in metrics])
    assert set(table.warnings) == {""}


def test_every_released_file_key_and_column_is_still_written(fresh):
    reports = {(f"{folder}/report.html",) for folder in (*TABLES, "model_analysis")}  # Too large to keep.
    logs = {("logs/served.log",)}  # It names the machine's paths.
    assert sorted((layout(FROZEN) | reports | logs) - layout(fresh)) == []
    for name, released in TABLES.items():
        today = tables(ae.load_run(fresh, name))
        assert [(name, table, key) for table in released for key in released[table] if key not in today[table]] == []


def test_a_new_or_upgraded_run_is_in_format_2(stored, fresh):
    ae.evaluate(name="judged")
    for root in (fresh, stored):
        assert json.loads((root / "judged/run.json").read_bytes())["format_version"] == 2


class Killed(BaseException):
    pass


def with_one_run(folder, name, target):
    """A copy of a frozen folder without its other runs, which would only add time."""
    others = {path.parent.name for path in (TESTS / folder).glob("*/run.json")} - {name}
    return shutil.copytree(
        TESTS / folder, Path(target), ignore=lambda _, names: [one for one in names if Path(one).stem in others]
    )


def killed_states(folder, name):
    """The folders that an upgrade leaves if it stops at each write: with no clean-up, and after an exception."""
    for fatal in count():
        root, writes = with_one_run(folder, name, f"raised-{fatal}"), count()

        def guarded(move, root=root, writes=writes, fatal=fatal):
            def write(*paths, **options):
                if next(writes) == fatal:
                    shutil.copytree(root, f"killed-{fatal}")
                    raise Killed
                return move(*paths, **options)

            return write

        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            patch.setattr(os, "replace", guarded(os.replace))
            patch.setattr(os, "rename", guarded(os.rename))
            ae.evaluate(output_dir=root, name=name)
        if not Path(f"killed-{fatal}").exists():
            assert fatal > 0
            return
        yield Path(f"killed-{fatal}")
        yield root


def all_that_it_holds(run):
    kinds = [kind for kind in ("llm_msg", "llm_req", "outcome") if kind in run.summary]
    labels = run.output_dir / run.name / "labels.jsonl"
    labelled = [kind for kind in kinds if labels.exists() and f'"{kind}"' in labels.read_text()]
    return {
        "summary": {path: value for path, value in leaves(run.summary) if is_promised(path)},
        "warnings": run.summary["warnings"],
        "tables": tables(run),
        "labels": {kind: ae.calibrate(run, eval_type=kind).table.to_json() for kind in labelled},
    }


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        *(("format_v1", name) for name in ("scripted", "tasks")),
        *(("format_v1_functions", name) for name in ("checked", "named-rule", "agent-tasks")),
        *(("format_v1_e03aa56", name) for name in ("judged", "checked", "own-scorer", "own-rules", "own-actions")),
        *(("format_v1_e03aa56", name) for name in ("both", "function-tasks", "checkpoint-1", "after-mining")),
    ],
)
def test_an_upgrade_that_is_killed_at_any_write_loses_nothing(folder, name):
    expected = all_that_it_holds(ae.evaluate(output_dir=with_one_run(folder, name, "undisturbed"), name=name))
    seen = []
    for root in killed_states(folder, name):
        state = {path: data for path, data in contents(root).items() if not path.endswith((".partial", ".lock"))}
        if state not in seen:
            seen.append(state)
            assert all_that_it_holds(ae.evaluate(output_dir=root, name=name)) == expected, root


def test_faults_that_the_release_stored_as_results_are_errors(stored):
    def rewrite(path, change):
        first, *rest = lines(stored / path)
        save(stored / path, [first | change, *rest])

    nothing = {"prompt_tokens": 9, "completion_tokens": 0}
    rewrite("infer_out/served.jsonl", {"message": {"role": "assistant"}, "usage": nothing})
    rewrite("judged/verdicts.jsonl", {"status": "unknown", "unreadable": True, "scores": {}, "usage": [nothing]})
    rewrite("agent-tasks/attempts.jsonl", {"replies": [{"finish_reason": "content_filter"}]})
    assert ae.evaluate(name="served")["steps"]["error"] == 1
    judged = ae.evaluate(name="judged").summary
    assert judged["llm_msg"]["error"] + judged["llm_req"]["error"] == 1
    assert [one["status"] for one in lines(stored / "agent-tasks/attempts.jsonl")].count("error") == 1


def test_attempts_whose_tests_never_ran_are_not_paired_with_new_ones(stored, fresh):
    table = ae.compare(ae.load_run("results", "file-tasks"), ae.load_run(fresh, "file-tasks"), metrics="code_pass_rate")
    assert (table.difference.item(), table.shared.item()) == (0, 1)
