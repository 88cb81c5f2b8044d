"""Build data/demo/testset.jsonl by running every scenario's tool calls in a temporary folder.

Usage: python3 scripts/make_demo_testset.py (needs bash, python3 and coreutils; the output is deterministic).
"""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

from demo_scenarios import SCENARIOS, Call, Scenario, User

OUTPUT = Path(__file__).resolve().parents[1] / "data" / "demo" / "testset.jsonl"
REPO = "/repo"
SYSTEM = f"You are a coding agent working in the repo at {REPO}; paths may be relative to it."
STRING = {"type": "string"}
NUMBER = {"type": "number"}


def tool(name: str, summary: str, required: list[str], **optional: dict) -> dict:
    """An OpenAI tool definition whose required parameters are all strings."""
    properties = dict.fromkeys(required, STRING) | optional
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "description": summary, "parameters": parameters}}


TOOLS = [
    tool("Read", "Read a file with line numbers.", ["file_path"], offset=NUMBER, limit=NUMBER),
    tool("Write", "Create or overwrite a file.", ["file_path", "content"]),
    tool(
        "Edit",
        "Replace exact text in a file.",
        ["file_path", "old_string", "new_string"],
        replace_all={"type": "boolean", "default": False},
    ),
    tool(
        "Grep",
        "Search file contents with a regex.",
        ["pattern"],
        path=STRING,
        glob=STRING,
        output_mode={"type": "string", "enum": ["content", "files_with_matches", "count"]},
    ),
    tool("Glob", "Find files by name pattern.", ["pattern"], path=STRING),
    tool("Bash", "Run a shell command.", ["command"], description=STRING),
]


class Workspace:
    """The six tools, acting on a folder shown to the model as /repo. For trusted calls: this is no sandbox."""

    def __init__(self, root: Path):
        self.root = root.resolve()

    def run(self, name: str, arguments: dict) -> str:
        return getattr(self, name.lower())(**arguments).replace(str(self.root), REPO)

    def _path(self, path: str) -> Path:
        return self.root / Path(REPO, path).relative_to(REPO)

    def _names(self, paths) -> list[str]:
        return sorted(p.relative_to(self.root).as_posix() for p in paths if p.is_file())

    def _text(self, path: str) -> str:
        return self._path(path).read_text(encoding="utf-8")

    def read(self, file_path, offset=1, limit=None):
        lines = list(enumerate(self._text(file_path).splitlines(), 1))
        return "\n".join(f"{n}\t{line}" for n, line in lines[max(offset, 1) - 1 :][:limit])

    def write(self, file_path, content):
        path = self._path(file_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode())
        return f"Wrote {file_path}"

    def edit(self, file_path, old_string, new_string, replace_all=False):
        text = self._text(file_path)
        n = text.count(old_string)
        if n == 0:
            return f"Error: old_string was not found in {file_path}"
        if n > 1 and not replace_all:
            return f"Error: old_string occurs {n} times in {file_path}; add context or set replace_all"
        self.write(file_path, text.replace(old_string, new_string))
        return f"Edited {file_path}"

    def glob(self, pattern, path="."):
        return "\n".join(self._names(self._path(path).glob(pattern))) or "No files found"

    def grep(self, pattern, path=".", glob="*", output_mode="files_with_matches"):
        base = self._path(path)
        found = []
        for name in self._names([base] if base.is_file() else base.rglob(glob)):
            lines = enumerate(self._text(name).splitlines(), 1)
            hits = [f"{name}:{n}:{line}" for n, line in lines if re.search(pattern, line)]
            if hits:
                found += {"content": hits, "count": [f"{name}:{len(hits)}"], "files_with_matches": [name]}[output_mode]
        return "\n".join(found) or "No matches found"

    def bash(self, command, description=None):
        # No bytecode: a same-size edit within one second would otherwise run the stale .pyc.
        env = {"PATH": os.environ["PATH"], "LC_ALL": "C", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=self.root,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=30,
            check=False,
        )
        status = f"Exit code {done.returncode}" if done.returncode else ""
        return "\n".join(filter(None, [done.stdout.rstrip(), status])) or "(no output)"


def play(scenario: Scenario, workspace: Workspace) -> list[dict]:
    """Run the scenario's calls and return the conversation in OpenAI chat form."""
    for path, content in scenario.files.items():
        workspace.write(path, content)
    messages = [{"role": "system", "content": SYSTEM}]
    count = 0
    for turn in scenario.turns:
        if isinstance(turn, User):
            messages.append({"role": "user", "content": turn.text})
        elif isinstance(turn, str):
            messages.append({"role": "assistant", "content": turn})
        else:
            tool_calls = []
            messages.append({"role": "assistant", "content": "", "tool_calls": tool_calls})
            for name, arguments in [turn] if isinstance(turn, Call) else turn:
                count += 1
                call_id = f"call_{scenario.id}_{count}"
                function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
                tool_calls.append({"id": call_id, "type": "function", "function": function})
                messages.append({"role": "tool", "tool_call_id": call_id, "content": workspace.run(name, arguments)})
    return messages


def main() -> None:
    lines = []
    for scenario in SCENARIOS:
        with tempfile.TemporaryDirectory() as folder:
            messages = play(scenario, Workspace(Path(folder)))
        trajectory = {
            "id": scenario.id,
            "model": "model-written",
            "kind": scenario.kind,
            "language": scenario.language,
            "tools": TOOLS,
            "messages": messages,
        }
        lines.append(json.dumps(trajectory, ensure_ascii=False) + "\n")
    OUTPUT.parent.mkdir(parents=True, exist_ok=True)
    OUTPUT.write_bytes("".join(lines).encode())
    print(f"Wrote {len(lines)} trajectories to {OUTPUT}")


if __name__ == "__main__":
    main()
