import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import TOOLS, call, lines, save, says, trajectory
from hypothesis import HealthCheck, settings

import agenteval as ae
from agenteval.cli.main import main
from agenteval.inference import failures

quiet = [HealthCheck.function_scoped_fixture, HealthCheck.too_slow, HealthCheck.differing_executors]
settings.register_profile(
    "seeded", derandomize=True, suppress_health_check=quiet, deadline=None, max_examples=150, database=None
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path, tmp_path_factory):
    """Every test runs in its own folder, with short waits and none of the user's keys."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AGENTEVAL_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setattr(failures, "FIRST_WAIT", 0.005)
    for name in list(os.environ):
        if name.endswith("_API_KEY") or name.startswith(("AGENTEVAL_JUDGE", "AGENTEVAL_ENDPOINT", "AGENTEVAL_REMOTE")):
            monkeypatch.delenv(name)


@pytest.fixture
def cli(capsys):
    """Runs a command line in this process."""

    def run(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        printed = capsys.readouterr()
        return SimpleNamespace(status=status, out=printed.out, err=printed.err)

    return run


@pytest.fixture
def graded(tmp_path):
    """Grades one candidate step against one reference step."""

    def grade(reference, candidate, tools=TOOLS, finish_reason=None, **options):
        data = save(tmp_path / "data.jsonl", [trajectory("t", reference, tools=tools)])
        line = {"trajectory_id": "t", "step": 0, "message": says(candidate), "finish_reason": finish_reason}
        return ae.evaluate(data, ae.Predictions(save(tmp_path / "mine.jsonl", [line])), overwrite=True, **options)

    return grade


@pytest.fixture
def five_steps(tmp_path):
    return save(tmp_path / "five.jsonl", [trajectory("t", *([call("Read", path=p)] for p in "aabbc"))])


@pytest.fixture
def fake_vllm(tmp_path, monkeypatch):
    """Puts a stand-in for `vllm` on the PATH."""
    folder = tmp_path / "bin"
    folder.mkdir()
    script = Path(__file__).with_name("fake_vllm.py")
    (folder / "vllm").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{script}" "{folder}" "$@"\n')
    (folder / "vllm").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def recorded(name):
        return lambda: lines(folder / name) if (folder / name).exists() else []

    return SimpleNamespace(folder=folder, starts=recorded("starts.jsonl"), requests=recorded("requests.jsonl"))
