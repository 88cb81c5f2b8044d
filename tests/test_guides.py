"""The code in the guides runs, and prints what the guides show. `make guides` refreshes the output."""

import subprocess
import sys
from pathlib import Path

import pytest
from helpers import sandbox

ROOT = Path(__file__).resolve().parents[1]


def run_guides(*words):
    return subprocess.run([sys.executable, ROOT / "scripts/run_guides.py", *words], capture_output=True, text=True)


def guide(*blocks, name="page.md"):
    Path(name).write_text("\n".join(f"```{language}\n{code}\n```\n" for language, code in blocks), "utf-8")
    return Path(name)


@pytest.mark.parametrize("page", sorted(ROOT.glob("nbs/guides/*.md")), ids=lambda page: page.stem)
def test_the_guide_runs_and_shows_its_real_output(page):
    if page.stem in ("workflow", "tasks"):
        sandbox()
    done = run_guides("--check", page)
    assert done.returncode == 0, done.stderr


def test_stale_output_is_reported_and_then_refreshed_in_both_languages():
    blocks = [("sh", "mkdir a && cd a && echo 7 > n"), ("python", "n = open('n').read()"), ("python", "print(n)")]
    page, chinese = (guide(*blocks, ("text", "6"), name=name) for name in ("page.md", "page-zh.md"))
    assert "page.md, line 9: the output is stale" in run_guides("--check", page).stderr
    assert page.read_text().endswith("```text\n6\n```\n")
    assert run_guides(chinese, page).returncode == 0
    assert page.read_text().endswith("```text\n7\n```\n") and chinese.read_text() == page.read_text()


@pytest.mark.parametrize(
    ("printed", "is_current"),
    [("0.214 in  12 s", True), ("0.215 in 3 s", False), ("0.213 at 3 s", False), ("0.213", False)],
)
def test_only_times_and_last_digits_may_vary(printed, is_current):
    page = guide(("sh", f"echo '{printed}'"), ("text", "0.213 in 3 s"))
    assert (run_guides("--check", page).returncode == 0) == is_current


@pytest.mark.parametrize(
    ("language", "code", "problem"),
    [
        ("sh", "false | cat\ntrue", "exited with status 1"),
        ("python", "missing", "'missing' is not defined"),
        ("sh", "# Needs a GPU.\nagenteval run --output_dir results \\\n  --model_pat x", "parser refuses"),
        ("python", "# Needs a GPU.\nae.Checkpoint('sft', max_len=1)", "max_len"),
    ],
)
def test_a_broken_block_fails(language, code, problem):
    done = run_guides(guide((language, code)))
    assert done.returncode == 1 and "page.md, line 1" in done.stderr and problem in done.stderr


def test_a_translation_may_differ_only_in_comments():
    guide(("sh", "# Needs a GPU.\nagenteval demo  # the demo"))
    assert (
        run_guides("--check", guide(("sh", "# 需要 GPU。\nagenteval demo  # 演示"), name="page-zh.md")).returncode == 0
    )
    other = guide(("sh", "# 需要 GPU。\nagenteval tasks"), name="page-zh.md")
    assert "differs from page.md, line 1" in run_guides("--check", other).stderr
