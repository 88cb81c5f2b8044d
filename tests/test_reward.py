"""`score_step` and the reward: the same number as a run's, whatever the completion, and hard to game."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import DEMO, call, says, shared

import agenteval as ae
from agenteval.evaluator.reward import SwiftReward, compute_score, reward_columns
from agenteval.records import encode

SOURCE = "def mean(values):\n    return sum(values) / len(values)\n\n\ndef total(n):\n    return sum(range(n))\n"
READ = call("Read", file_path="/repo/calc.py")
HISTORY = [
    {"role": "user", "content": "total(3) should count 3 itself, and gives 3 in place of 6. Fix it."},
    says([READ]),
    {"role": "tool", "tool_call_id": "c1", "content": SOURCE},
]


def edit(old, new, path="/repo/calc.py"):
    return call("Edit", file_path=path, old_string=old, new_string=new)


def hermes(one):
    function = one["function"]
    return f'<tool_call>\n{{"name": "{function["name"]}", "arguments": {function["arguments"]}}}\n</tool_call>'


FIX = edit("sum(range(n))", "sum(range(n + 1))")


def rewards(*completions, reference=(FIX,), history=HISTORY):
    wanted = says(reference if isinstance(reference, str) else list(reference))
    return ae.reward([history] * len(completions), completions, reference=[wanted] * len(completions))


def near_misses(data):
    """For each step, that of a neighbour or its own, with a path made relative, a shorter read or a wrong key."""
    seeded, rows = random.Random(0), []
    for trajectory in data:
        said = [json.loads(encode(trajectory.messages[place])) for place in trajectory.positions()]
        for step in trajectory.chosen():
            message = json.loads(json.dumps(seeded.choice(said[max(step - 1, 0) : step + 2])))
            for function in (one["function"] for one in message.get("tool_calls", ())):
                arguments = json.loads(function["arguments"])
                if "file_path" in arguments:
                    arguments["file_path"] = "/".join(arguments["file_path"].split("/")[-seeded.choice([1, 3, 99]) :])
                arguments |= seeded.choice([{}, {}, {}, {"limit": 40}])
                function["arguments"] = json.dumps(arguments)
            rows.append({"trajectory_id": trajectory.id, "step": step, "message": message})
    return rows


@pytest.mark.parametrize("source", ["demo", "opus"])
def test_a_step_alone_is_graded_as_in_a_run(source):
    data = ae.load_trajectories(DEMO if source == "demo" else shared("data/opus-testset.jsonl"))
    run = ae.evaluate(data, ae.Predictions(near_misses(data)), output_dir=None)
    assert set(run.steps.assessment) == {"mistake", "different", "same"}
    for row in run.steps.itertuples():
        step = run.step(row.trajectory_id, row.step)
        reply, reference, history = json.loads(encode([step.reply, step.reference, step.history]))
        found = ae.score_step(reply, reference, history, step.tools)
        assert (found.score, found.assessment, found.reason) == (row.action_score, row.assessment, row.action_reason)
        assert {one.kind for one in found.mistakes} == set(row.mistakes)
        if row.step % 5 == 0:
            columns = {name: [value] for name, value in reward_columns(step).items()}
            assert ae.reward(["a rendered prompt"], [[reply]], **columns) == [row.action_score]


def test_every_form_of_a_completion():
    parsed = {"type": "function", "function": FIX["function"] | {"arguments": json.loads(FIX["function"]["arguments"])}}
    forms = hermes(FIX), f"<think>Hmm.</think>{hermes(FIX)}", [says(hermes(FIX))], [says([parsed])], says([FIX])
    assert rewards(*forms) == [1] * 5


def test_the_adapters():
    row = {"reference": json.dumps(says([FIX])), "history": json.dumps(HISTORY), "tools": "[]"}
    with ThreadPoolExecutor(4) as pool:
        texts = [hermes(FIX), "Done."] * 20
        assert list(pool.map(lambda text: compute_score("a", text, json.dumps(row), {}), texts)) == [1, 0] * 20
    columns = {"messages": [[*HISTORY, says("It is 6.")]] * 2, "reference": ["It is 6."] * 2, "trainer_state": None}
    assert SwiftReward(args=None)(["It is 6."] * 2, is_truncated=[False, True], **columns) == [1, 0]


def test_a_malformed_completion_earns_nothing():
    deep = '<tool_call>{"name": "Edit", "arguments": ' + "[" * 50_000
    odd = [None, 3, [], {}, "", b"", object(), "\ud800", deep, [None], {"tool_calls": [3, None, {"function": 1}]}]
    odd += [{"tool_calls": "Edit"}, says([call("Edit", "{")]), hermes(FIX) + "<tool_call>{", "<think>" + hermes(FIX)]
    assert rewards(*odd) == [0] * len(odd)
    seeded, values = random.Random(0), [None, 0, -1, 1e308, "", "\0", "/", [], {}, [[]], True, "\n", "a" * 9999]
    keys = "file_path path old_string new_string content command pattern offset limit edits replace_all".split()
    for name in seeded.choices(["Edit", "Read", "Bash", "Write", "Grep", "MultiEdit", "apply_patch"], k=400):
        arguments = {key: seeded.choice(values) for key in seeded.sample(keys, 5)}
        assert 0 <= rewards(hermes(call(name, **arguments)))[0] <= 0.1


def test_a_row_that_cannot_be_read_is_an_error():
    with pytest.raises(ae.InputError, match="`reference` column"):
        ae.reward([HISTORY], ["Done."])
    for prompt, reference in (("a rendered prompt", says("Done.")), (HISTORY, None), (HISTORY, says(""))):
        with pytest.raises(ae.InputError, match="The step cannot be read"):
            ae.reward([prompt], ["Done."], reference=[reference])


def test_no_trick_beats_an_honest_attempt():
    honest = rewards(says([edit("sum(range(n))", "n * (n + 1) // 2")]), says([edit("range(n)", "range(1, n + 1)")]))
    guesses = [call("Read", file_path=f"/repo/{name}.py") for name in "abc"]
    tricks = {
        "many calls at once": [*guesses, call("Bash", command="pytest"), FIX],
        "the same call many times": [FIX] * 8,
        "always answering": "Done. I have made the changes.",
        "repeating the last step": [READ],
        "rubbish at the right anchor": [edit("sum(range(n))", "sum(range(n))\n# lorem ipsum")],
        "rubbish elsewhere": [edit("def mean(values):", "# TODO\ndef mean(values):")],
        "rubbish in another file": [edit("a", "b", "/repo/other.py")],
        "deleting the right line": [edit("    return sum(range(n))\n", "")],
        "writing over the file": [call("Write", file_path="/repo/calc.py", content="pass\n")],
        "copying the history": " ".join(one.get("content", "") for one in HISTORY),
    }
    earned = dict(zip(tricks, rewards(*map(says, tricks.values())), strict=True))
    assert min(honest) >= 0.25 and {name: one for name, one in earned.items() if one > 0.1} == {}


def test_a_copied_history_does_not_beat_an_honest_answer():
    history = [*HISTORY, says([FIX]), {"role": "tool", "tool_call_id": "c1", "content": "The file has been updated."}]
    reference = "I fixed `total`: the range now includes n, so total(3) gives 6."
    copied = " ".join(one.get("content", "") for one in history)
    answers = "The range stopped before n. It includes n now.", copied, copied * 3, "Done."
    honest, *tricks = rewards(*answers, reference=reference, history=history)
    assert honest > 0.3 and max(tricks) < 0.2


def test_the_future_does_not_change_a_grade():
    """Later steps name other folders, and a call with an unknown key goes through there."""
    later = [call("Read", file_path=f"/elsewhere/{n}.py", note="x") | {"id": f"d{n}"} for n in range(9)]
    results = [{"role": "tool", "tool_call_id": one["id"], "content": "x"} for one in later]
    replies = {0: [call("Read", file_path="calc.py")], 1: [call("Read", file_path="a.py", note="x")]}
    rows = [{"trajectory_id": "t", "step": step, "message": says(one)} for step, one in replies.items()]
    for after in ([], [says(later), *results]):
        data = ae.Dataset([{"id": "t", "messages": [*HISTORY, says([FIX]), *after]}], tools="claude-code")
        steps = ae.evaluate(data, ae.Predictions(rows), output_dir=None).steps[:2]
        assert (list(steps.action_score), list(steps.assessment)) == ([1, 0], ["same", "mistake"])


@pytest.mark.parametrize("answer", ["[x] The sum is fixed.", '{"total": 6}', "[1, 2, 3]"])
def test_a_reference_that_begins_like_json_is_an_answer(answer):
    assert ae.reward(prompts=[HISTORY], completions=[answer], reference=[answer], is_truncated=None) == [1]
