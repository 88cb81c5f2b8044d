"""Measures `would_fail` against what the tools really did, on a folder of Claude Code logs.

    python bench/mistakes.py LOGS

It prints the table of nbs/metrics/0_mistakes.ipynb, and then every finding of the other four kinds, to be read.
"""

import random
import re
import sys
from collections import Counter

import agenteval as ae
from agenteval.evaluator.actions.meanings import Meanings
from agenteval.evaluator.samples import Context, step_sample
from agenteval.formats.messages import make_call
from agenteval.records import Completion, Message, Reply, Step

REFUSED = re.compile(r"String to replace not found|not been read|Found \d+ matches|No changes to make")
INVENTED = "\tresult := computeFallback(ctx, opts)"


def planted(anchor, chance):
    """An anchor, damaged in each way."""
    lines = anchor.split("\n")
    place = chance.randrange(len(lines))
    yield "an invented line is put in", "\n".join([*lines[:place], INVENTED, *lines[place:]])
    yield "an invented line is added at the end", f"{anchor}\n{INVENTED}"
    yield "a line is replaced by an invented one", "\n".join([*lines[:place], INVENTED, *lines[place + 1 :]])
    if "\t" in anchor:
        yield "tabs are spaces", anchor.replace("\t", "    ")


def mistakes(context, step, message):
    return step_sample(context, step, Reply.to(step, Completion(message=message))).mistakes


def edits(context, step, chance):
    """Each kind of Edit in a step, with whether it is flagged."""
    found = mistakes(context, step, step.reference)
    for done in context.repo_state.done(step.position):
        if done.call.name != "Edit" or not done.call.arguments:
            continue
        place = step.reference.tool_calls.index(done.call.raw)
        flagged = any(one.call == place and one.kind == "would_fail" for one in found)
        if done.status and REFUSED.search(done.result.content):
            yield "refused by the tool", flagged
        elif not done.status:
            yield "went through", flagged
            for name, anchor in planted(done.call.arguments["old_string"], chance):
                damaged = Message(
                    "assistant", tool_calls=[make_call("Edit", done.call.arguments | {"old_string": anchor})]
                )
                yield name, any(one.kind == "would_fail" for one in mistakes(context, step, damaged))


def main(folder):
    counts, others, chance, meanings = Counter(), [], random.Random(0), Meanings()
    for trajectory in ae.load_trajectories(folder, skip_bad_lines=True):
        context, positions = Context(trajectory, meanings, False, None), trajectory.positions()
        for number in trajectory.chosen():
            step = Step(trajectory, number, positions[number], "")
            counts.update(edits(context, step, chance))
            others += [(one, trajectory.id, number) for one in mistakes(context, step, step.reference)]
    for name in dict.fromkeys(name for name, _ in counts):
        flagged, total = counts[name, True], counts[name, True] + counts[name, False]
        print(f"| {name} | {total:,} | {flagged:,} | {flagged / total:.1%} |")
    for one, name, number in sorted(others, key=lambda item: item[0].kind):
        if one.kind != "would_fail":
            print(f"{one.kind}: {name}, step {number}: {one.reason}: {one.line}")


if __name__ == "__main__":
    main(sys.argv[1])
