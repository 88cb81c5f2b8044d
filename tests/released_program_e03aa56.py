"""The program that wrote `format_v1_e03aa56/` under commit e03aa56. Its replies, verdicts and labels are scripted.

It needs the stand-in for `vllm` on the PATH, and a sandbox. The folder knows these functions by their source, so even a
new comment inside one makes it another function.
"""

import json
from pathlib import Path

from toy_model import ToyModel

import agenteval as ae
from agenteval.cli.main import main
from agenteval.inference.scripted import Response

GENERATED = []
TEMPLATE = (
    "{% for tool in tools or [] %}<tool>{{ tool | tojson }}</tool>{% endfor %}"
    "{% for message in messages %}<{{ message.role }}>"
    "{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}"
    "{{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    "<end>{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
)
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object", **schema}}}
    for name, schema in {
        "Read": {"properties": {"path": {"type": "string"}}, "required": ["path"]},
        "pull": {"properties": {"uri": {"type": "string"}}, "required": ["uri"]},
    }.items()
]
FILES = {"calc.py": "def add(a, b):\n    return a - b\n"}
CHECK_STYLE = "import calc\n\ndef check():\n    assert calc.add(1, 2) == 3\n"
PYTEST_STYLE = "import calc\n\ndef test_add():\n    assert calc.add(2, 2) == 4\n"


def calls(name, **arguments):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "tool_calls": [call]}


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_testset():
    """Two trajectories of three steps: read a.py, read b.py, answer. The reference reasons before each call."""
    rows = []
    for name in ("one", "two"):
        messages = [{"role": "user", "content": name}]
        for path in ("a.py", "b.py"):
            messages.append(calls("Read", path=path) | {"reasoning_content": f"The fault may be in {path}."})
            messages.append({"role": "tool", "tool_call_id": "c1", "content": "ok"})
        messages.append({"role": "assistant", "content": "Done."})
        rows.append({"id": name, "tools": TOOLS, "messages": messages, "metadata": {"repo": name}})
    return write_lines("testset.jsonl", rows)


def write_wide_testset():
    """Enough trajectories for early stopping, each with one step: read a.py."""
    rows = [
        {
            "id": f"t{n}",
            "tools": TOOLS[:1],
            "messages": [{"role": "user", "content": f"t{n}"}, calls("Read", path="a.py")],
        }
        for n in range(20)
    ]
    return write_lines("wide.jsonl", rows)


def write_checkpoint(path, reply):
    """A folder that looks like a checkpoint, for which the stand-in for vLLM reads the file `reply`."""
    (folder := Path(path)).mkdir(parents=True, exist_ok=True)
    header = json.dumps({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + path[-8:].rjust(8).encode())
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "max_position_embeddings": 8192}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    (folder / "reply").write_text(reply)
    return path


def answer(request):
    """Every served model of the program, for a `ScriptedServer`."""
    model = request["model"]
    if "max_tokens" not in request or "messages" not in request:
        return Response(*ToyModel(skill=0.5 if model == "toy" else 0.8, template=TEMPLATE)(request))
    messages = request["messages"]
    step = sum(message["role"] == "assistant" for message in messages)
    if model == "step-judge":
        names = "intent_alignment action_validity task_achievement execution_completeness efficiency".split()
        return json.dumps({"reason": "Scripted.", **dict.fromkeys(names, 4), "efficiency": 2})
    if model == "outcome-judge":
        return json.dumps({"reason": "Scripted outcome.", "label": "pass", "score": 0.75})
    if model == "adder":
        return f"The total is {messages[-1]['content']}." if step else calls("add", amount=2)
    if model == "coder":
        return "Fixed." if step else calls("Write", file_path="calc.py", content="def add(a, b):\n    return a + b\n")
    if model == "teacher":
        return [calls("Read", path="a.py"), calls("Read", path="b.py"), "Done."][step]
    if model == "sloppy":
        return [calls("Read", path=1), calls("Open", path="b.py"), "All done."][step]
    if model == "pulling":
        return [calls("pull", uri="a.py"), calls("pull", uri="c.py"), "All done."][step]
    return [calls("Read", path="A.PY"), calls("Read", path="c.py"), "All done."][step]


def lower_path(arguments):
    return {**arguments, "path": arguments["path"].lower()}


def speaks(step):
    return bool(step.reply.content)


def reads_c(step):
    """Raises on a step without a call."""
    return step.calls[0].arguments["path"] == "c.py"


class Size(ae.Scorer):
    name = "size"
    reuse = True
    metrics = (
        ae.Metric("chars", "characters a call", "Characters over calls.", higher_is_better=False, out_of="calls"),
        ae.Metric("words", "words said", "Words of the text.", bounds=(0, None)),
    )

    def score(self, step):
        GENERATED.append(f"size of {step.trajectory_id} {step.step}")
        values = {"chars": sum(len(call.arguments["path"]) for call in step.calls), "calls": len(step.calls)}
        return ae.Score(values | {"words": len(step.reply.content.split())}, reason=f"Measured step {step.step}.")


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


def replays(url, output_dir):
    data = write_testset()

    def replay(name, model="shouting", **options):
        return ae.evaluate(data, ae.Endpoint(model, url), output_dir, name=name, concurrency=1, **options)

    judged = replay("judged", "sloppy", eval_type="llm_msg,llm_req", judge=ae.Endpoint("step-judge", url))
    ae.calibrate(judged, [{"trajectory_id": "one", "step": step, "action_validity": 3 + step} for step in (0, 1)])
    ae.calibrate(judged, [{"trajectory_id": "two", "request": 0, "efficiency": 2}])
    checks = {"speaks": speaks, "reads_c": reads_c, "depth": lambda step: len(step.history) + 0.5}
    replay("checked", checks=checks)
    replay("own-scorer", checks=[Size()])
    replay("own-rules", equivalence=ae.Equivalence(add={"Read": [lower_path]}, remove={"Read": ["paths"]}))
    replay("own-actions", "pulling", actions={"tools": {"pull": {"kind": "read", "path": "uri"}}})
    replay("both", "toy", eval_type="rule_check,likelihood")
    replay("likelihood-alone", "skilled-toy", eval_type="likelihood")
    replay("teacher", "teacher")
    served = ae.Checkpoint(write_checkpoint("weights", "a.py"), vllm_args="--dtype bfloat16 --max-num-seqs 8")
    ae.evaluate(data, served, output_dir, name="served", concurrency=1)
    if not Path(output_dir, "mined.json").exists():
        ae.mine(judged, "mined.jsonl", overwrite=True)
    replay("after-mining", "teacher")


def sweep(output_dir):
    write_checkpoint("sft/checkpoint-1", "z.md")
    write_checkpoint("sft/checkpoint-2", "a.py")
    ae.sweep(write_wide_testset(), "sft", output_dir, early_stop=True, concurrency=1)


def task_runs(url, output_dir):
    def attempt(name, tasks, candidate, *judging, **options):
        ae.run_task_eval(tasks, candidate, *judging, output_dir=output_dir, name=name, concurrency=1, **options)

    labels = {("two", 0): "pass", ("three", 1): "fail"}
    with_tools = [
        ae.Task("two", "Add 2.", expected="2", tools=Tally, code_check=total_is_two, metadata={"level": "easy"}),
        ae.Task("three", "Add 3.", expected="3", tools=Tally, must_match="is 3"),
    ]
    judge = ae.outcome_judge(ae.Endpoint("outcome-judge", url))
    attempt("agent-tasks", with_tools, ae.agent(ae.Endpoint("adder", url)), judge, labels, trials=2)
    with_lambdas = [
        ae.Task("two", "Add 2.", expected="2", code_check=lambda attempt: "2" in attempt.output),
        ae.Task("three", "Add 3.", expected="3", code_check=lambda attempt: "3" in attempt.output),
    ]
    attempt("function-tasks", with_lambdas, generate, judge_by_id, labels, trials=2)
    with_files = [
        ae.Task("check-called", "Fix add.", files=FILES, tests=CHECK_STYLE + "\ncheck()\n"),
        ae.Task("check-uncalled", "Fix add now.", files=FILES, tests=CHECK_STYLE),
        ae.Task("pytest-style", "Fix add, please.", files=FILES, tests=PYTEST_STYLE),
    ]
    attempt("file-tasks", with_files, ae.agent(ae.Endpoint("coder", url)))


def run(url, output_dir="results"):
    """Makes every run of the folder, and gives them by name."""
    replays(url, output_dir)
    sweep(output_dir)
    task_runs(url, output_dir)
    assert main(["run", "--output_dir", output_dir, "--name", "teacher", "--ceiling", "teacher"]) == 0
    return {path.parent.name: ae.load_run(path.parent) for path in sorted(Path(output_dir).glob("*/run.json"))}
