"""Run the code in the guides, and write its output into them. With --check, report stale output and write nothing.

Each guide runs in a new process, and in a fresh folder that has the `data/` of a clone.

- The `sh` and `python` blocks run in order. They share the working folder, and the Python blocks share their variables.
- A `text` block directly after a code block shows its standard output.
- A block that starts with a comment such as `# Needs a GPU.` does not run. Its flags go through the command-line
  parser, and its calls of `ae.…` are checked against their signatures.
- `NAME-zh.md` does not run. Its code must equal that of `NAME.md` apart from comments, and it shows the same output.
"""

import argparse
import ast
import difflib
import inspect
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stdout
from functools import reduce
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(
    r"^```(?P<language>sh|bash|shell|python|py)\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
TIMES = re.compile(r"\d{8}T[\d.]+Z|\d[\d,.]* ?(?:ms|s|seconds?)\b|(?<=seconds) .*\d.*")
DECIMAL = re.compile(r"(\d+\.\d+)")
Block = re.Match[str]


class GuideError(Exception):
    pass


def is_python(block: Block) -> bool:
    return block["language"].startswith("py")


def can_run(block: Block) -> bool:
    return not block["code"].startswith(("# Needs ", "# 需要"))


def is_current(shown: str, printed: str) -> bool:
    "Whether two outputs are equal apart from times, spacing, and a difference of 1 in the last digit of a decimal."
    old, new = (DECIMAL.split(re.sub(" +", " ", TIMES.sub("TIME", text))) for text in (shown, printed))
    return old[::2] == new[::2] and all(
        abs(float(a) - float(b)) < 1.5 * 10 ** -len(a.partition(".")[2])
        for a, b in zip(old[1::2], new[1::2], strict=True)
    )


def check_flags(code: str) -> None:
    from agenteval.cli.flags import parse

    for line in re.findall(r"^agenteval (.*)", code.replace("\\\n", " "), re.MULTILINE):
        try:
            parse(shlex.split(line, comments=True))
        except SystemExit:
            raise GuideError(f"The parser refuses `agenteval {line}`.") from None


def check_calls(code: str) -> None:
    import agenteval

    for call in ast.walk(ast.parse(code)):
        if isinstance(call, ast.Call) and re.fullmatch(r"ae(\.\w+)+", name := ast.unparse(call.func)):
            function = reduce(getattr, name.split(".")[1:], agenteval)
            inspect.signature(function).bind(*call.args, **{one.arg: one for one in call.keywords if one.arg})


def run_shell(code: str, scratch: Path) -> str:
    script = f"{code}\npwd > {shlex.quote(str(scratch / 'cwd'))}"
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script], stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8"
    )
    if done.returncode:
        raise GuideError(f"It exited with status {done.returncode}.\n{done.stdout}{done.stderr}")
    os.chdir((scratch / "cwd").read_text().strip())
    return done.stdout


def run_python(code: str, path: Path, variables: dict[str, object]) -> str:
    path.write_text(code, "utf-8")  # A check is identified by its source, which must be in a file.
    with redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, path, "exec"), variables)
    return printed.getvalue()


def run_block(block: Block, scratch: Path, variables: dict[str, object]) -> str:
    code = block["code"]
    if can_run(block):
        path = scratch / f"block_{block.start()}.py"
        printed = run_python(code, path, variables) if is_python(block) else run_shell(code, scratch)
        return re.sub(r" +\n", "\n", printed.replace(str(Path.cwd()), ".").strip("\n") + "\n")
    if block["output"] is not None:
        raise GuideError("A block that does not run cannot show output.")
    (check_calls if is_python(block) else check_flags)(code)
    return ""


def place(page: Path, block: Block) -> str:
    line = block.string.count("\n", 0, block.start()) + 1
    return f"{page.name}, line {line}"


def run_page(page: Path, blocks: list[Block]) -> list[str]:
    "The output of each block."
    for name in [name for name in os.environ if name.endswith("_API_KEY") or name.startswith("AGENTEVAL_")]:
        del os.environ[name]
    outputs, variables = [], {"__name__": "__main__"}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        scratch = Path(folder).resolve()
        shutil.copytree(ROOT / "data", scratch / "data")
        os.environ["AGENTEVAL_CACHE"] = str(scratch / "cache")
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        for block in blocks:
            try:
                outputs.append(run_block(block, scratch, variables))
            except Exception as error:
                reason = f"{type(error).__name__}: {error}"
                raise GuideError(f"{place(page, block)}: this block failed.\n{block['code']}\n{reason}") from error
    return outputs


def outputs_of_original(page: Path, blocks: list[Block]) -> list[str]:
    "For a translation, the output that the English page shows."

    def commands(block: Block) -> tuple[object, ...]:
        return re.sub(r"(^|\s+)# .*", "", block["code"]).strip(), can_run(block), block["output"] is None

    original = page.with_name(page.name.replace("-zh.md", ".md"))
    english = list(BLOCK.finditer(original.read_text("utf-8")))
    if len(blocks) != len(english):
        raise GuideError(f"{page.name} has {len(blocks)} code blocks, but {original.name} has {len(english)}.")
    for block, other in zip(blocks, english, strict=True):
        if commands(block) != commands(other):
            raise GuideError(f"{place(page, block)}: this block differs from {place(original, other)}.")
    return [block["output"] or "" for block in english]


def refresh(page: Path, check: bool) -> list[str]:
    "Bring the output in a page up to date, or only check it. Returns the problems."
    text = page.read_text("utf-8")
    blocks, problems = list(BLOCK.finditer(text)), []
    try:
        outputs = (outputs_of_original if page.name.endswith("-zh.md") else run_page)(page, blocks)
    except GuideError as error:
        return [str(error)]
    for block, printed in reversed(list(zip(blocks, outputs, strict=True))):
        if block["output"] is not None and not is_current(block["output"], printed):
            text = text[: block.start("output")] + printed + text[block.end("output") :]
            diff = difflib.unified_diff(block["output"].splitlines(True), printed.splitlines(True), "shown", "printed")
            problems.insert(0, f"{place(page, block)}: the output is stale. Run `make guides`.\n{''.join(diff)}")
    if problems and not check:
        page.write_text(text, "utf-8")
    return problems if check else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", type=Path, help="By default, all of nbs/guides/*.md.")
    parser.add_argument("--check", action="store_true")
    flags = parser.parse_args()
    pages = sorted(flags.pages or ROOT.glob("nbs/guides/*.md"), key=lambda page: page.name.endswith("-zh.md"))
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        problems = [one for page in pages for one in pool.submit(refresh, page.resolve(), flags.check).result()]
    sys.exit("\n\n".join(problems) or None)


if __name__ == "__main__":
    main()
