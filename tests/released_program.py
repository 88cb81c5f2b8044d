"""The program that wrote `format_v1_functions/` under release 0.1.0. Its replies, verdicts and labels are scripted.

The folder knows these functions by their source, so even a new comment inside one makes it another function.
"""

import json
from pathlib import Path

import agenteval as ae

GENERATED = []


def calls(name, **arguments):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "tool_calls": [call]}


def write_testset():
    """Two trajectories of three steps: read a.py, read b.py, answer."""
    schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    tools, rows = [{"type": "function", "function": {"name": "Read", "parameters": schema}}], []
    for name in ("one", "two"):
        messages = [{"role": "user", "content": name}]
        for path in ("a.py", "b.py"):
            messages += [calls("Read", path=path), {"role": "tool", "tool_call_id": "c1", "content": "ok"}]
        messages.append({"role": "assistant", "content": "Done."})
        rows.append({"id": name, "tools": tools, "messages": messages, "metadata": {"repo": name}})
    Path("testset.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "testset.jsonl"


def answer(request):
    """Every model of the program, for a `ScriptedServer`."""
    model, messages = request["model"], request["messages"]
    step = sum(message["role"] == "assistant" for message in messages)
    if model == "step-judge":
        names = "intent_alignment action_validity task_achievement execution_completeness efficiency".split()
        return json.dumps({"reason": "Scripted.", **dict.fromkeys(names, 4), "efficiency": 2})
    if model == "outcome-judge":
        return json.dumps({"reason": "Scripted outcome.", "label": "pass", "score": 0.75})
    if messages[0]["content"].startswith("Add"):
        return f"The total is {messages[-1]['content']}." if step else calls("add", amount=2)
    if model == "in-text" and step < 2:
        return '<tool_call>{"name": "Read", "arguments": {"path": "a.py"}}</tool_call>'
    if model == "sloppy" and step < 2:
        return [calls("Read", path=1), calls("Open", path="b.py")][step]
    return [calls("Read", path="A.PY"), calls("Read", path="c.py"), "All done."][step]


def lower_path(arguments):
    return {**arguments, "path": arguments["path"].lower()}


def speaks(step):
    return bool(step.candidate.content)


def history_length(step):
    return len(step.history) + (0.5 if step.trajectory_id == "one" else 1.5)


def reads_c(step):
    """Raises on a step without a call."""
    return step.calls[0].arguments["path"] == "c.py"


class Tally:
    def __init__(self):
        self.total = 0

    def add(self, amount: int) -> int:
        """Add to the total."""
        self.total += amount
        return self.total


def total_is_two(attempt):
    return attempt.state.total == 2


def generate(task):
    GENERATED.append(task.id)
    return ae.Attempt("The total is 3.", tool_calls=4, prompt_tokens=20, completion_tokens=5, cost_usd=0.25)


def judge_by_id(task, attempt):
    return ae.Verdict("pass" if task.id == "three" else "fail", reason=f"Scripted for {task.id}.")


def run(url, output_dir="results"):
    """Makes every run of the folder, and gives them by name."""
    data = write_testset()

    def replay(name, model="shouting", **options):
        return ae.evaluate(data, ae.Endpoint(model, url), output_dir, name=name, concurrency=1, **options)

    def attempt(name, candidate, judge):
        tasks = [
            ae.Task("two", "Add 2.", expected="2", tools=Tally, code_check=total_is_two, metadata={"level": "easy"}),
            ae.Task("three", "Add 3.", expected="3", tools=Tally, must_match="is 3"),
        ]
        labels = {("two", 0): "pass", ("three", 1): "fail"}
        return ae.run_task_eval(
            tasks, candidate, judge, labels, trials=2, output_dir=output_dir, name=name, concurrency=1
        )

    runs = [
        replay("named-rule", equivalence=ae.Equivalence(add={"Read": [lower_path]}, remove={"Read": ["paths"]})),
        replay("lenient-lambda", equivalence=ae.Equivalence(add={"Read": [lambda arguments: {}]})),
        replay("strict-lambda", equivalence=ae.Equivalence(add={"Read": [lambda arguments: arguments]})),
        replay("text-calls", "in-text", parse_text_calls=True),
        replay("checked", checks=[speaks, history_length, reads_c]),
        judged := replay("judged", "sloppy", eval_type="llm_msg,llm_req", judge=ae.Endpoint("step-judge", url)),
        attempt("function-tasks", generate, judge_by_id),
        attempt(
            "agent-tasks", ae.agent(ae.Endpoint("sloppy", url)), ae.outcome_judge(ae.Endpoint("outcome-judge", url))
        ),
    ]
    ae.calibrate(judged, [{"trajectory_id": "one", "step": step, "action_validity": 3 + step} for step in (0, 1)])
    return {run.name: run for run in runs}
