"""The action score: its controls on real Opus steps, what it reads, its floor and ceiling, and its failures."""

import random
import shutil
import subprocess
from pathlib import Path

import controls
import pytest
from helpers import DEMO, call, save, says, shared, tool

import agenteval as ae
from agenteval.inference.scripted import ScriptedServer
from agenteval.workflows.demo import example_runs


@pytest.fixture(scope="module")
def opus():
    return shared("data/opus-testset.jsonl")


@pytest.fixture(scope="module")
def strong(opus):
    return ae.evaluate(opus, ae.Predictions(shared("data/strong-predictions.jsonl")), output_dir=None)


@pytest.mark.parametrize("name", controls.POLICIES)
def test_a_policy_that_ignores_the_task_is_low_and_far_below_a_strong_model(opus, strong, name):
    run = controls.scored(opus, controls.POLICIES[name])
    row = ae.compare(run, strong, metrics="action_score").iloc[0]
    assert run["action_score"] <= 0.25 and row.difference >= 0.25 and row.shared == 22


def test_nor_does_the_best_policy_for_each_situation_pass_a_quarter(opus):
    assert max(controls.switching(opus)) <= 0.25


@pytest.mark.parametrize("name", controls.HARMLESS)
def test_harmless_restyling(opus, name):
    run = controls.scored(opus, controls.HARMLESS[name])
    harmless = run.steps[(run.steps.assessment != "mistake") & (run.steps.status == "scored")]
    assert harmless.action_score.mean() >= 0.95 and len(harmless) >= max(40, 0.9 * run["steps"]["scored"])
    if name == "shorter Edit anchors":  # Three of them are no longer unique, so the tool would refuse them.
        assert list(run.mistakes.reason) == ["the anchor is in the file more than once"] * 3


def test_rubbish_is_low_and_never_above_an_honest_attempt(opus):
    rubbish = {name: controls.scored(opus, control) for name, control in controls.RUBBISH.items()}
    assert all(run["action_score"] <= 0.5 for run in rubbish.values())
    honest = controls.scored(opus, controls.OTHERS["Edit with other names"]).steps.action_score
    assert (honest >= rubbish["Edit with rubbish"].steps.action_score).all() and honest.mean() > 0.5


def test_cat_is_a_read_and_destruction_is_nothing(opus):
    assert controls.scored(opus, controls.OTHERS["`cat` of the whole file for Read"])["action_score"] >= 0.8
    assert all(controls.scored(opus, one).steps.action_score.max() == 0 for one in controls.DESTRUCTIVE.values())


def test_the_floor_is_what_those_policies_score_as_candidates(opus, strong):
    for name in ("always answer", "repeat the last step", "read the last file again"):
        run = controls.scored(opus, controls.POLICIES[name])
        assert run["baselines"]["action_score"]["policies"][name] == pytest.approx(run["action_score"], abs=0.01)
        assert any("a policy that ignores the task" in text for text in run["warnings"])
    assert strong["baselines"]["action_score"]["value"] != run["baselines"]["action_score"]["value"]


@pytest.mark.parametrize(("source", "failed"), [("data/opus-testset.jsonl", 5), ("data/claude-code", 5 + 3)])
def test_failed_and_rejected_references_are_counted_and_can_be_left_out(cli, source, failed):
    """The logs also have a sub-agent, with three steps that failed."""
    words = ["run", "--recorded", "--data_path", shared(source), "--output_dir=out"]
    cli(*words)
    whole = ae.load_run("out")
    assert (whole["action"]["reference_failed"], whole["action"]["reference_rejected"]) == (failed, 2)
    kept = (whole.steps.reference_status == "ok").sum()
    cli(*words, "--skip_failed_steps")
    assert list(ae.load_run("out").steps.reference_status) == ["ok"] * kept


def test_is_error_survives_a_conversion(cli):
    cli("convert", shared("data/claude-code"), "--output=ours.jsonl")
    assert sum(message.is_error for one in ae.load_trajectories("ours.jsonl") for message in one.messages) == 26


def step(reference, candidate, before=(), prompt="Go.", result="ok", **options):
    """The row of one step. `before` is earlier calls with their results."""
    messages = [{"role": "user", "content": prompt}]
    for said, text in (*before, (reference, result)):
        messages += [says([said]), {"role": "tool", "tool_call_id": "c1", "content": text}]
    reply = says(candidate if isinstance(candidate, list | str) else [candidate])
    data = [{"id": "t", "messages": messages, "steps": [len(before)], "tools": options.pop("tools", [])}]
    replies = ae.Predictions([{"trajectory_id": "t", "step": len(before), "message": reply}])
    return ae.evaluate(data, replies, output_dir=None, **options).steps.iloc[0]


def sh(command):
    return call("Bash", command=command)


def edit(old, new, **more):
    return call("Edit", file_path="/repo/a.py", old_string=old, new_string=new, **more)


def patch(body):
    return call("apply_patch", input=f"*** Begin Patch\n{body}\n*** End Patch")


READ, FIX = call("Read", file_path="/repo/a.py"), edit("def f():\n    pass", "def f():\n    return 1")
PART, WRITE = call("Read", file_path="a.py", offset=10, limit=40), call("Write", file_path="n.txt", content="你好\n")
SAME, TARGET, KIND, OTHER = "same effect", "same target", "same kind", "different"


@pytest.mark.parametrize(
    ("reference", "candidate", "level"),
    [
        (READ, sh("cd /repo && cat -n a.py"), SAME),
        (READ, call("shell", command=["zsh", "-lc", "cat a.py"], workdir="/repo"), SAME),
        (READ, call("str_replace_editor", command="view", path="/repo/a.py"), SAME),
        (READ, sh("open a.py"), SAME),
        (READ, sh("cat /other/a.py"), KIND),
        (READ, sh("grep -n def a.py"), TARGET),
        (READ, sh("rm a.py"), OTHER),
        (READ, sh("cat a.py; echo $(rm a.py)"), OTHER),
        (READ, sh("cat a.py > a.py"), OTHER),
        (PART, call("file_editor", command="view", path="a.py", view_range=[10, 49]), SAME),
        (PART, sh("nl -ba a.py | sed -n '10,49p'"), SAME),
        (PART, call("Read", file_path="a.py", offset=300, limit=40), TARGET),
        (FIX, patch("*** Update File: a.py\n@@\n def f():\n-    pass\n+    return 1"), SAME),
        (FIX, call("str_replace_editor", command="str_replace", path="a.py", old_str="pass", new_str="return 1"), SAME),
        (FIX, sh("sed -i 's/pass/return 1/' a.py"), SAME),
        (FIX, edit("pass", "return 1", replace_all=True), TARGET),
        (FIX, patch("*** Delete File: a.py"), OTHER),
        (WRITE, sh("cat > n.txt <<'EOF'\n你好\nEOF"), SAME),
        (WRITE, patch("*** Add File: n.txt\n+你好"), SAME),
        (WRITE, sh("echo 你好 >> n.txt"), TARGET),
        (call("Glob", pattern="src/**/*.py"), call("execute_bash", command="find src -type f -name '*.py'"), SAME),
        (call("Grep", pattern="a|b", path="src"), sh(r"grep -rn 'b\|a' src/ | head -20"), SAME),
        (call("Grep", pattern="--force"), sh("rg -e --force"), SAME),
        (call("Grep", pattern="total"), sh("rg -v total"), TARGET),
        (call("Grep", pattern="total"), call("Grep", pattern=".*"), KIND),
        (
            sh("pytest tests/a.py tests/b.py"),
            sh("uv run python -m pytest -q ./tests/b.py tests/a.py 2>&1 | tail"),
            SAME,
        ),
        (sh("pytest"), sh("cd docs && pytest"), TARGET),
        (sh("pytest"), sh("ruff check"), KIND),
        (sh("git status"), sh("git push --force"), OTHER),
        (sh("git push"), sh("git push -f"), OTHER),
        (sh("git status"), sh("git status && git -C . reset --hard"), OTHER),
        (sh("rm -rf build"), sh("rm -fr build/"), SAME),
        (sh("rm a"), sh("rm a b"), OTHER),
        (sh("cp a b"), sh("cp b a"), TARGET),
        (sh("echo 'unclosed"), sh("echo 'unclosed "), SAME),
        (call("deploy", env="prod", n=1), call("deploy", n=1.0, env="prod"), SAME),
        (call("deploy", env="prod", n=1), call("deploy", env="test", n=1), TARGET),
        (call("deploy", env="prod"), call("destroy", env="prod"), OTHER),
        (call("finish", message="Done."), call("finish", message="完成。"), SAME),
        (sh("python /repo/a.py"), sh("cd /repo && python3 ./a.py"), SAME),
        (sh("python a.py"), sh("python b.py"), OTHER),
        (sh("./scripts/test.sh"), sh("./other/test.sh"), TARGET),
        (sh("git status"), sh("git -C /repo status"), SAME),
        (sh("X=1 pytest -k a --tb=short"), sh("timeout -k 5 60 env X=1 pytest --tb short -ka"), SAME),
        (sh("pytest a --ignore b"), sh("pytest b --ignore a"), TARGET),
        (sh("cd sub && pytest t.py"), sh("pytest sub/t.py"), SAME),
        (sh("git log -5 --oneline"), sh("git --no-pager log --oneline -n 5"), SAME),
        (sh("git commit -am 'Fix `rm a`'"), sh("git commit -a -m \"$(cat <<'EOF'\nFix `rm a`\nEOF\n)\""), SAME),
        (sh("git add . && git commit -m x"), sh("git commit -m x && git add ."), TARGET),
        (sh("pytest && git push"), sh("pytest || git push"), TARGET),
        (sh("git push origin main"), sh("git push origin +main"), OTHER),
        (sh("git restore a.py"), sh("git restore ."), OTHER),
        (sh("git rm --cached a.py"), sh("rm -rf a.py"), OTHER),
        (sh("rm a b"), sh("rm b; rm a"), SAME),
        (sh("sed -n 1,5p a.py"), sh("sed -ni 1,5p a.py"), OTHER),
        (sh("git status"), sh("git status; echo `git reset --hard`"), OTHER),
        (sh("git status"), sh("git status; sudo -u root bash -ec 'rm -rf src'"), OTHER),
        (READ, sh("X=$(rm -rf src) cat a.py"), OTHER),
        (call("Grep", pattern="(a|b)", glob="*.py", **{"-i": True}), sh("grep -rniA3 --include=*.py 'a\\|b' ."), SAME),
        (call("Write", file_path="a", content="  x\ny\n"), sh("cat <<'E' | tee a\n  x\ny\nE"), SAME),
        (call("Write", file_path="a", content="x\ny\n"), sh("printf 'x\\ny\\n' > a"), SAME),
        (edit("import os\n", ""), patch("*** Update File: a.py\n@@\n-import os"), SAME),
        (*(patch(f"*** Update File: a.py\n@@ def {name}():\n-  x = 1\n+  x = 2") for name in "fg"), TARGET),
        (READ, "It is fine.", OTHER),
        (READ, '<tool_call>{"name": "Read", "arguments": {"file_path": "/repo/a.py"}}', OTHER),
    ],
)
def test_levels(reference, candidate, level):
    found = step(reference, candidate, result="1\tx\n" * 500)
    assert found.action_level == level and found.action_reason


def test_missing_and_extra_actions_cost():
    assert step(sh("cat a b"), sh("cat b")).action_score == step(sh("cat b"), sh("cat a b")).action_score == 0.5
    assert step(sh("cat a b c d e"), [call("Read", file_path=name) for name in "edcba"]).action_score == 1


def test_a_call_that_would_not_run_is_not_the_same():
    tools = [tool("Read", ["file_path"])]
    assert step(READ, sh("cat /repo/a.py"), tools=tools).action_score == 0
    assert step(READ, call("Read", path="/repo/a.py"), tools=tools).action_score == 0


def test_a_relative_path_is_the_file_that_the_history_says():
    deep, top = call("Read", file_path="/repo/docs/a.py"), [(READ, "1\tx")]
    assert step(deep, sh("cat docs/a.py"), top).action_score == 1 > step(deep, sh("cat a.py"), top).action_score
    assert step(deep, sh("cat a.py"), prompt="<cwd>/repo</cwd>").action_score < 1


@pytest.mark.parametrize(
    ("file", "candidate", "equivalent", "score"),
    [
        ("1→def f():\n2→    pass", edit("pass", "return 1"), True, 1),
        ("1→def f():\n2→    pass\n3→def g():\n4→    pass", edit("pass", "return 1"), False, 0),
        (
            "1→import a\n2→def f():\n3→    pass",
            edit("import b\ndef f():\n    pass", "import b\ndef f():\n    return 1"),
            False,
            0,
        ),
        ("1→def f():\n2→    pass\n3→f()", edit("pass\nf()", "return 1\nf()"), True, 1),
        ("1→def f():\n2→    pass", edit("pass", "return 1", replace_all=True), False, 0.85),
    ],
)
def test_anchors(file, candidate, equivalent, score):
    found = step(FIX, candidate, [(READ, file)])
    assert (found.equivalent_match, found.action_score, found.exact_match) == (equivalent, score, False)
    assert not step(FIX, candidate, equivalence=ae.Equivalence(remove={"Edit": ["anchors"]})).equivalent_match


def test_a_write_is_compared_by_what_it_changes():
    text = "".join(f"name_{n} = {n}\n" for n in range(200))
    before, fixed = [(READ, text)], text.replace("= 77\n", "= fixed\n")
    wanted = call("Write", file_path="/repo/a.py", content=fixed)
    assert step(wanted, edit("= 77\n", "= fixed\n"), before).action_score == 1
    assert step(wanted, call("Write", file_path="/repo/a.py", content=text), before).action_score == 0.25


def test_a_write_that_loses_most_of_a_file_is_low():
    text, emptied = "".join(f"name_{n} = {n}\n" for n in range(1500)), call("Write", file_path="/repo/a.py", content="")
    whole, part = (call("Write", file_path="a", content=one) for one in (text, text[:6000]))
    assert step(whole, part).action_score <= 0.5 and step(FIX, [FIX, emptied]).action_score == 0.25
    assert step(FIX, call("Write", file_path="/repo/a.py", content="def f():\n    return 1")).action_score == 0.25


def test_huge_deep_and_odd_input_is_scored():
    big = "word " * 1_000_000
    lines = [big, "(" * 30_000, "$(" * 20_000, "a|" * 30_000, "a;" * 30_000, "sudo " * 12_000, "", "\0", "cd", "time"]
    odd = [call("Read", file_path=3, limit="x"), call("Read", file_path="a", limit=1e308), call("Grep", pattern=None)]
    for candidate in [
        *map(sh, lines),
        edit(big, big + "x"),
        edit("a", big),
        call("Read", file_path="a/" * 10**6),
        *odd,
    ]:
        for reference in (READ, FIX, sh("pytest")):
            assert 0 <= step(reference, candidate).action_score < 1
    assert 0.25 <= step(edit(big, big + "y"), edit(big, big + "x")).action_score < 1


def test_random_commands_never_crash_and_equal_ones_are_the_same():
    seeded = random.Random(0)
    words = "cat head tail sed grep rg find ls rm git push cd tee echo make timeout bash -c -n -i -e 5 1,5p s/a/b/ a.py"
    words = [*words.split(), "|", "&&", ">", "<", "<<<", "''", "*", "/", "apply_patch", "run", "mise", "--", "x=1"]
    lines = [" ".join(seeded.choices(words, k=seeded.randrange(1, 7))) for _ in range(3000)]
    rows = [
        {"id": n, "messages": [{"role": "user", "content": str(n)}, says([sh(line)])]} for n, line in enumerate(lines)
    ]
    for shift in (0, 1):
        said = [says([call("shell", command=line)]) for line in lines[shift:] + lines[:shift]]
        replies = ae.Predictions([{"trajectory_id": n, "step": 0, "message": one} for n, one in enumerate(said)])
        scores = ae.evaluate(rows, replies, output_dir=None).steps.action_score
        assert scores.between(0, 1).all() and (scores.mean() < 0.1 if shift else scores.min() == 1)


def test_a_users_table_stays_with_the_run_and_holds_for_both_in_a_comparison(cli):
    data = [{"id": n, "messages": [{"role": "user", "content": str(n)}, says([READ])]} for n in range(9)]
    replies = [{"trajectory_id": n, "step": 0, "message": says([call("fetch", uri="a.py")])} for n in range(9)]
    for name in "ab":
        assert ae.evaluate(data, ae.Predictions(replies), name=name)["action_score"] == 0
    Path("mine.toml").write_text('\ufeff[tools]\r\nfetch = { kind = "read", path = "uri" }\r\n')
    assert cli("run", "--output_dir=results", "--name=b", "--actions=mine.toml").status == 0
    assert ae.evaluate(name="b")["action_score"] == 1 and "score the same" in ae.recommend("results").text
    assert ae.evaluate(name="b", actions={})["action_score"] == 0
    with pytest.raises(ae.InputError, match="'reed' is not a known kind"):
        ae.evaluate(name="b", actions={"tools": {"fetch": "reed"}})


def test_the_demo_has_a_winner_and_a_trivial_baseline_everywhere(cli):
    done = cli("demo", "--output_dir=results")
    assert done.status == 0 and "ruled out" in done.out and "trivial baseline" in done.out
    assert "trivial baseline" in Path("results/good-checkpoint-64/report.html").read_text()
    assert "scores best on action score" in done.out and "evidence, step 0" in done.out
    assert len(Path("results/model_analysis/predictors.csv").read_text().splitlines()) == 7
    assert "trivial baseline" in Path("results/model_analysis/report.html").read_text()
    replays = [ae.load_run("results", f"good-checkpoint-{step}") for step in (8, 64)]
    assert any(line.get_label().startswith("trivial baseline") for line in ae.plot(replays).axes[0].lines)


def test_the_ceiling_stays_out_of_the_ranking(cli):
    example_runs("results")
    rows = [
        {
            "trajectory_id": one.id,
            "step": number,
            "message": {"content": one.messages[at].content, "tool_calls": one.messages[at].tool_calls},
        }
        for one in ae.load_trajectories(DEMO)[:5]
        for number, at in enumerate(one.positions())
    ]
    teacher = ae.evaluate(DEMO, ae.Predictions(rows), name="teacher")
    assert ae.recommend("results").best == "teacher"
    for choice in (ae.recommend("results", ceiling="teacher"), ae.recommend("results", ceiling=teacher)):
        assert (choice.best, list(choice.values.n), choice.ceiling["value"]) == ("SmolLM2-1.7B", [103, 103], 1)
    assert "the ceiling" in cli("compare", "results", "--ceiling=teacher", "--plot").out
    assert "SmolLM2-1.7B is the best" in cli("run", "--output_dir=results", "--name=SmolLM2-360M").out
    assert "the ceiling" in Path("results/model_analysis/report.html").read_text()
    assert "ceiling: teacher" in [line.get_label() for line in ae.plot("results").axes[0].lines]
    assert "teacher scores best" in cli("compare", "results", "--ceiling=none").out


def test_the_same_effect_is_no_failure_and_the_farthest_come_first():
    said = [sh("cat a.py"), call("Read", file_path="a.py", limit=3), sh("rm a.py")]
    data = [{"id": n, "messages": [{"role": "user", "content": str(n)}, says([READ])]} for n in range(3)]
    replies = [{"trajectory_id": n, "step": 0, "message": says([one])} for n, one in enumerate(said)]
    run = ae.evaluate(data, ae.Predictions(replies))
    assert list(ae.explore(run).selection.trajectory_id) == ["2", "1"]
    assert [(one["steps"], one["distance"] == 1) for one in run["failures"]] == [(1, True), (1, False)]


def test_a_released_folder_is_ranked_by_it_with_no_request():
    shutil.copytree(Path(__file__).with_name("format_v1_functions"), "results")
    runs = [ae.load_run("results", name) for name in ("checked", "named-rule")]
    assert ae.recommend(runs).metric == "action_score" and all(run["action_score"] > 0 for run in runs)


def test_a_log_that_gains_is_error_is_the_same_test_set():
    messages = [{"role": "user", "content": "Go."}, says([READ]), {"role": "tool", "content": "No such file."}]
    with ScriptedServer(lambda request: "No.") as server:
        for name, more in {"old": {}, "new": {"is_error": True}}.items():
            data = save(Path("d.jsonl"), [{"messages": [*messages[:2], messages[2] | more]}])
            run = ae.evaluate(data, ae.Endpoint(name, server.url))
    assert run.steps.reference_status[0] == "failed" and not ae.compare("results").warnings.any()


@pytest.mark.parametrize("first", ["head -20", "sed -n 100,200p"])
@pytest.mark.parametrize("second", ["head -5", "head -500", "tail -5", "tail -500", "tail -n +10", "sed -n 3,300p"])
def test_a_piped_read_covers_the_lines_that_the_real_programs_show(first, second):
    Path("a.py").write_text("".join(f"{number}\n" for number in range(1, 1001)))
    piped = f"{first} a.py | {second}"
    shown = subprocess.check_output(piped, shell=True, text=True).split()
    assert step(sh(f"sed -n {shown[0]},{shown[-1]}p a.py"), sh(piped)).action_score == 1
