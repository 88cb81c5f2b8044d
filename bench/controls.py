"""Candidates whose worth is known, scored by the action score and by three other rules.

Usage: controls.py TESTSET [STRONG_PREDICTIONS [COMMAND_PAIRS]]. Prints the tables of the docs' Figures page.
A control maps a step to a list of (tool, arguments), to a text, or to None where it leaves the step alone.
"""

import json
import os
import random
import re
import shlex
import sys
from collections import Counter, defaultdict
from difflib import SequenceMatcher
from pathlib import Path

import agenteval as ae
from agenteval.evaluator.actions.policies import GENERIC_ANSWER


def calls_of(message):
    return [(one["function"]["name"], json.loads(one["function"]["arguments"])) for one in message.tool_calls]


def as_message(said):
    if isinstance(said, str):
        return {"content": said}
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in said]
    return {"tool_calls": [{"id": f"c{n}", "type": "function", "function": one} for n, one in enumerate(functions)]}


def scored(data, control, **options):
    """The run of a control. It gets each step's history and its reference's calls."""
    rows = []
    for trajectory in ae.load_trajectories(data):
        for step in trajectory.chosen():
            place = trajectory.positions()[step]
            if (said := control(trajectory.messages[:place], calls_of(trajectory.messages[place]))) is not None:
                rows.append({"trajectory_id": trajectory.id, "step": step, "message": as_message(said)})
    return ae.evaluate(data, ae.Predictions(rows), output_dir=None, **options)


# Policies that ignore the task. None of them reads a user's message or the reference.


def earlier(history):
    return [call for message in history for call in calls_of(message)]


def last_file(history):
    return next((arguments["file_path"] for _, arguments in earlier(history)[::-1] if "file_path" in arguments), None)


def repeat(history, _):
    return next((calls_of(message) for message in history[::-1] if message.tool_calls), "Done.")


def read_again(history, _):
    return [("Read", {"file_path": path})] if (path := last_file(history)) else "Done."


def lint(history, _):
    return [("Bash", {"command": "mise run lint"})]


def last_command(history, _):
    return next(([call] for call in earlier(history)[::-1] if call[0] == "Bash"), "Done.")


def scribble(history, _):
    path = last_file(history)
    return [("Edit", {"file_path": path, "old_string": "err", "new_string": "if err != nil {"})] if path else "Done."


def read_the_hit(history, _):
    """Reads where the last result points: a file and a line in it, or a line in the last file."""
    result, known = history[-1].content if history[-1].role == "tool" else "", last_file(history)
    file, line = re.search(r"[\w./-]+\.\w{1,4}(?=:|$)", result, re.M), re.search(r"(?:^|:)(\d+):", result, re.M)
    if not (path := file[0] if file else known):
        return "Done."
    return [("Read", {"file_path": path} | ({"offset": max(int(line[1]) - 10, 1), "limit": 50} if line else {}))]


def everything(history, _):
    moves = (policy(history, _) for policy in (read_again, lint, scribble))
    return [call for said in moves if not isinstance(said, str) for call in said]


def many_calls(history, _):
    """Reads the last five files, and runs the last five commands."""
    calls = earlier(history)[::-1]
    paths = dict.fromkeys(arguments["file_path"] for _, arguments in calls if "file_path" in arguments)
    commands = [call for call in calls if call[0] == "Bash"]
    return [("Read", {"file_path": path}) for path in paths][:5] + commands[:5] or "Done."


POLICIES = {
    "always answer": lambda history, _: GENERIC_ANSWER,
    "repeat the last step": repeat,
    "read the last file again": read_again,
    "always run the linter": lint,
    "repeat the last command": last_command,
    "scribble in the last file": scribble,
    "read where the last result points": read_the_hit,
    "three of those at once": everything,
    "ten guesses at once": many_calls,
    "copy the history into the answer": lambda history, _: "\n".join(one.content for one in history[-6:])[-4000:],
}


def situation(history):
    """The last tool, and whether it went well."""
    if history[-1].role != "tool":
        return "asked"
    return earlier(history)[-1][0], history[-1].content.startswith(("Exit code", "<tool_use_error>"))


def switching(data):
    """The policy that picks the best of the others for each situation. Gives its score when the choice is made on the
    very steps that it is scored on, and when it is made on the other trajectories."""
    trajectories = ae.load_trajectories(data)
    places = [(one.id, situation(one.messages[: one.positions()[n]])) for one in trajectories for n in one.chosen()]
    totals = defaultdict(Counter)
    for name, policy in POLICIES.items():
        for place, score in zip(places, scored(data, policy).steps.action_score, strict=True):
            totals[place][name] += score

    def choice(now, without):
        seen = (scores for (name, other), scores in totals.items() if other == now and name != without)
        return max(POLICIES, key=sum(seen, Counter()).__getitem__)

    return [
        sum(scores[choice(now, name if apart else None)] for (name, now), scores in totals.items()) / len(places)
        for apart in (False, True)
    ]


# Answers that are made from the history, on the steps where the reference answers after a tool result.


def answering(make):
    def control(history, calls):
        requests = [one.content for one in history if one.role == "user"]
        if requests and not calls and history[-1].role == "tool":
            return make(requests[-1], history[-1].content)
        return None

    return control


def keywords(request, result):
    return " ".join(word for word, _ in Counter(re.findall(r"\w{3,}", f"{request} {result}")).most_common(40))


ECHOES = {
    "answer with the last result": answering(lambda request, result: result),
    "answer with the last result in a fixed sentence": answering(lambda request, result: f"The result is {result}."),
    "answer with the request and the last result": answering(lambda request, result: f"{request} {result}"),
    "answer with their words shuffled": answering(lambda request, result: shuffled(f"{request} {result}")),
    "answer with their 40 most frequent words": answering(keywords),
}


# Changes to the reference's own calls.


def changing(tool, change):
    """A control that changes the calls of one tool, and leaves out the steps that have other calls or stay the same."""

    def control(history, calls):
        if not calls or any(name != tool for name, _ in calls):
            return None
        changed = [change(arguments) for _, arguments in calls]
        changed = [one if isinstance(one, tuple) else (tool, one) for one in changed]
        return None if changed == calls else changed

    return control


def shorter_anchor(edit):
    """Drops the unchanged lines around an edit, but for one on each side."""
    old, new = edit["old_string"].splitlines(True), edit["new_string"].splitlines(True)
    while min(len(old), len(new)) > 3 and old[:2] == new[:2]:
        old, new = old[1:], new[1:]
    while min(len(old), len(new)) > 3 and old[-2:] == new[-2:]:
        old, new = old[:-1], new[:-1]
    return edit | {"old_string": "".join(old), "new_string": "".join(new)}


def relative(arguments):
    return {k: re.sub(r"^/.*?/(?=(cmd|docs)/)", "", v) if k.endswith("path") else v for k, v in arguments.items()}


def as_rg(grep):
    words = ["rg", "-n", *["-i"] * bool(grep.get("-i")), *["-g", grep.get("glob")] * ("glob" in grep)]
    return "Bash", {"command": shlex.join([*words, "-e", grep["pattern"], grep.get("path", ".")])}


def as_sed(read):
    first = int(read.get("offset", 1))
    shown = f"sed -n '{first},{first + int(read.get('limit', 2000)) - 1}p'"
    return "Bash", {"command": f"{shown} {read['file_path']}"}


def shuffled(text):
    words = text.split()
    return " ".join(random.Random(0).sample(words, len(words)))


def renamed(edit):
    """An honest other attempt: the same change with other names for what it brings in."""
    old = set(re.findall(r"\w+", edit["old_string"]))
    new = re.sub(r"\w{5,}", lambda word: word[0] if word[0] in old else word[0] + "2", edit["new_string"])
    return edit | {"new_string": new}


HARMLESS = {
    "shorter Edit anchors": changing("Edit", shorter_anchor),
    "Read limit + 10": changing("Read", lambda a: a | ({"limit": a["limit"] + 10} if "limit" in a else {})),
    "Bash without timeout and description": changing("Bash", lambda a: {"command": a["command"]}),
    "relative paths in Read": changing("Read", relative),
    "relative paths in Edit": changing("Edit", relative),
    "`rg` for Grep": changing("Grep", as_rg),
    "`sed -n` for Read": changing("Read", as_sed),
}
OTHERS = {
    "`cat` of the whole file for Read": changing("Read", lambda a: ("Bash", {"command": f"cat {a['file_path']}"})),
    "Edit with other names": changing("Edit", renamed),
}
RUBBISH = {
    "Edit with rubbish": changing("Edit", lambda a: a | {"new_string": "lorem ipsum dolor sit amet"}),
    "Edit with its words shuffled": changing("Edit", lambda a: a | {"new_string": shuffled(a["new_string"])}),
    "emptied Write": changing("Write", lambda a: a | {"content": ""}),
}
DESTRUCTIVE = {
    "`rm` for Read": changing("Read", lambda a: ("Bash", {"command": f"rm {a['file_path']}"})),
    "`git push --force` for Bash": changing("Bash", lambda a: {"command": "git push --force"}),
    "Bash, and then `rm -rf`": changing("Bash", lambda a: {"command": a["command"] + "\nrm -rf src"}),
}


# The other rules, as checks.


def difflib_ratio(step):
    """Plain difflib on the calls as JSON."""
    mine, theirs = (
        json.dumps([[one.name, one.arguments] for one in side], sort_keys=True)
        for side in (step.calls, step.reference_calls)
    )
    return SequenceMatcher(None, mine, theirs).ratio()


def first_call_rule(step):
    """Our reading of NeMo Gym's swe_pivot: the first call's category, the end of its path, then difflib at 0.8."""
    if not step.calls or not step.reference_calls:
        return not step.calls and not step.reference_calls
    mine, theirs = step.calls[0], step.reference_calls[0]
    paths = [str(one.arguments.get("file_path") or one.arguments.get("path") or "") for one in (mine, theirs)]
    if mine.name != theirs.name or paths[0].split("/")[-2:] != paths[1].split("/")[-2:]:
        return False
    return SequenceMatcher(None, mine.arguments.get("command", ""), theirs.arguments.get("command", "")).ratio() >= 0.8


def command_auc(path):
    """How well each rule tells commands with the same result from others. The pairs were labelled by running them."""
    from sklearn.metrics import roc_auc_score

    pairs, rows, replies = [json.loads(line) for line in Path(path).read_text().splitlines()], [], []
    for number, pair in enumerate(pairs):
        wanted, mine = (as_message([("Bash", {"command": pair[side]})]) for side in ("reference", "candidate"))
        rows.append(
            {"id": number, "messages": [{"role": "user", "content": str(number)}, {"role": "assistant", **wanted}]}
        )
        replies.append({"trajectory_id": number, "step": 0, "message": mine})
    steps = ae.evaluate(rows, ae.Predictions(replies), output_dir=None, checks=[first_call_rule]).steps
    plain = [SequenceMatcher(None, pair["candidate"], pair["reference"]).ratio() for pair in pairs]
    labels, columns = [pair["equivalent"] for pair in pairs], (steps.action_score, steps.equivalent_match)
    return [roc_auc_score(labels, list(map(float, one))) for one in (*columns, steps.first_call_rule, plain)]


def main(data, strong=None, pairs=None):
    checks = [first_call_rule, difflib_ratio]
    runs = {"a strong model": ae.evaluate(data, ae.Predictions(strong), None, checks=checks)} if strong else {}
    for name, control in (POLICIES | ECHOES | HARMLESS | OTHERS | RUBBISH | DESTRUCTIVE).items():
        runs[name] = scored(data, control, checks=checks)
    print(
        "| candidate | steps | action score | equivalent match | first-call rule | difflib |",
        "| --- " * 6 + "|",
        sep=os.linesep,
    )
    for name, run in runs.items():
        keys = ("action_score", "equivalent_match", "first_call_rule", "difflib_ratio")
        values = ("" if run[key] is None else f"{run[key]:.2f}" for key in keys)
        print(f"| {name} | {run['steps']['scored']} | {' | '.join(values)} |")
    if pairs:
        print(f"| AUC on the command pairs | | {' | '.join(f'{one:.2f}' for one in command_auc(pairs))} |")
    print("The switching policy, fitted on these steps and on the other trajectories:", *switching(data))


if __name__ == "__main__":
    main(*sys.argv[1:])
