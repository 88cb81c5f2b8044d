"""Write the docs' page of flags from the parser itself. `make export` runs this."""

import argparse
from pathlib import Path

from agenteval.cli.flags import build_parser

HEAD = """---
title: The command line
description: Every command and flag
---

`python -m agenteval.run_eval` is `agenteval run`. Hyphens work for underscores. `--model` and `--api_key` are the
*judge's*. Keys and passwords can come from the environment, as each flag says.

| exit status | meaning |
| --- | --- |
| 0 | done |
| 1 | some requests or checkpoints failed, the server was lost, or the judge was missing. Run it again to resume |
| 2 | bad input or usage, or `--fail_if_worse_than` cannot decide: the runs share too little, or one cannot be ranked |
| 3 | a regression under `--fail_if_worse_than` |
| 130 | interrupted. Run the same command again to resume |
| 141 | the program that read the output stopped reading, as `head` does |
"""


def table(actions: list[argparse.Action]) -> list[str]:
    rows = ["", "| flag | meaning |", "| --- | --- |"]
    for action in actions:
        value = action.metavar or " or ".join(action.choices or ())
        rows.append(f"| `{' '.join([*action.option_strings, value]).strip()}` | {action.help} |")
    return rows


def main() -> None:
    lines, shared = [HEAD], {}
    for name, command in build_parser()._subparsers._group_actions[0].choices.items():
        own = [
            action for group in command._action_groups[:2] for action in group._group_actions if action.dest != "help"
        ]
        groups = {group.title: group._group_actions for group in command._action_groups[2:]}
        shared |= {title: actions for title, actions in groups.items() if title not in shared}
        also = f" It also takes the flags of: {'; '.join(groups)}." * bool(groups)
        lines += [
            f"## agenteval {name}",
            "",
            f"{command.description[0].upper()}{command.description[1:]}.{also}",
            *table(own),
            "",
        ]
    for title, actions in shared.items():
        lines += [f"## {title[0].upper()}{title[1:]}", *table(actions), ""]
    (Path(__file__).resolve().parents[1] / "nbs/guides/cli.md").write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
