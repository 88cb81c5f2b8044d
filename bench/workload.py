"""A seeded, generated test set in Claude Code's tools, with a candidate that gets about 60% of the steps right."""

import json
import random
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PRESET = json.loads((ROOT / "agenteval/configs/claude-code.json").read_text())
TOOLS = [{"type": "function", "function": tool} for tool in PRESET]
NOUNS = "account batch cursor digest entry folder graph header item job key limit matrix node offset 配置".split()


def source(seeded, lines):
    words = iter(seeded.choices(NOUNS, k=3 * lines))
    return "".join(f'    {a} = load_{b}("{c}", retries=3)\n' for a, b, c in zip(words, words, words, strict=True))


def a_call(seeded):
    noun = seeded.choice(NOUNS)
    path = f"/repo/{noun}/{seeded.choice(NOUNS)}.py"
    name = seeded.choices(["Read", "Bash", "Edit", "Grep", "Write"], [30, 29, 23, 15, 3])[0]
    arguments = {
        "Read": lambda: {"file_path": path, "limit": seeded.randrange(200)},
        "Bash": lambda: {"command": f"pytest {path} -q", "description": f"Test the {noun}"},
        "Edit": lambda: {"file_path": path, "old_string": source(seeded, 4), "new_string": source(seeded, 6)},
        "Grep": lambda: {"pattern": f"def {noun}", "path": "/repo", "output_mode": "content"},
        "Write": lambda: {"file_path": path, "content": source(seeded, 35)},
    }
    return name, arguments[name]()


def mistaken(seeded, calls):
    (name, arguments), rest = calls[0], calls[1:]
    key = seeded.choice(list(arguments))
    choices = [
        (60, calls[::-1]),
        (16, [(name, arguments | {key: arguments[key] * 2}), *rest]),
        (10, [a_call(seeded), *rest]),
        (4, [(name, arguments | {"reason": "needed"}), *rest]),
        (4, [(name, {k: v for k, v in arguments.items() if k != key}), *rest]),
        (3, [*calls, calls[0]]),
        (3, []),
    ]
    return seeded.choices([one for _, one in choices], [weight for weight, _ in choices])[0]


def reply(calls, step, **spelling):
    listed = [
        {
            "id": f"call_{step}_{n}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(a, **spelling)},
        }
        for n, (name, a) in enumerate(calls)
    ]
    return {
        "role": "assistant",
        "content": "" if calls else "That is done.",
        **({"tool_calls": listed} if calls else {}),
    }


def write(folder, lengths, candidate=0, result_lines=28):
    """Write testset.jsonl and predictions.jsonl, with a trajectory of each length. Gives their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    seeded, errors = random.Random(0), random.Random(candidate + 1)
    results = [source(seeded, seeded.randrange(1, 2 * result_lines)) for _ in range(500)]
    with (folder / "testset.jsonl").open("w") as testset, (folder / "predictions.jsonl").open("w") as predictions:
        for number, length in enumerate(lengths):
            messages = [{"role": "user", "content": f"Task {number}: tidy this up.\n{source(seeded, 5)}"}]
            for step in range(length):
                calls = [a_call(seeded) for _ in range(seeded.choices([1, 2, 3], [85, 10, 5])[0])] * (step < length - 1)
                messages.append(reply(calls, step))
                for call in messages[-1].get("tool_calls", ()):
                    messages.append({"role": "tool", "tool_call_id": call["id"], "content": seeded.choice(results)})
                answer = reply(calls and mistaken(errors, calls), step, sort_keys=True)
                print(json.dumps({"trajectory_id": f"t{number}", "step": step, "message": answer}), file=predictions)
            print(json.dumps({"id": f"t{number}", "tools": TOOLS, "messages": messages}), file=testset)
    return folder / "testset.jsonl", folder / "predictions.jsonl"


def write_logs(folder, sessions):
    """Claude Code logs of 200 steps, each saved four times as it grew. Gives the number of distinct steps."""
    folder.mkdir(parents=True)
    seeded = random.Random(0)
    for session in range(sessions):
        events = [("user", {"content": f"Task {session}"})]
        for step in range(1, 201):
            (name, arguments), call_id = a_call(seeded), f"toolu_01A{seeded.getrandbits(80):x}"
            used = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
            result = {"type": "tool_result", "tool_use_id": call_id, "content": source(seeded, 72)}
            events += [("assistant", {"id": call_id, "content": [used]}), ("user", {"content": [result]})]
            if step % 50 == 0:
                lines = (json.dumps({"sessionId": "s", "type": kind, "message": said}) for kind, said in events)
                (folder / f"{session}-{step}.jsonl").write_text("\n".join(lines))
    return 200 * sessions


def read(path):
    with open(path) as lines:
        yield from map(json.loads, lines)


def requests(folder):
    """The history before each step."""
    for row in read(folder / "testset.jsonl"):
        yield from (row["messages"][:n] for n, message in enumerate(row["messages"]) if message["role"] == "assistant")


def pairs(folder):
    """The candidate's and the reference's message at each step."""
    wanted = (m for row in read(folder / "testset.jsonl") for m in row["messages"] if m["role"] == "assistant")
    return zip((row["message"] for row in read(folder / "predictions.jsonl")), wanted, strict=True)
