"""One field gives a setting's keyword, documentation and flag."""

import inspect
import os
import subprocess
import sys

import pytest
from helpers import DEMO

import agenteval as ae
from agenteval import spec
from agenteval.cli import options
from agenteval.cli.flags import parse
from agenteval.spec import RunSpec, takes


@pytest.mark.parametrize(
    "wrong",
    [
        {"concurrency": 0},
        {"concurrency": None},
        {"trials": "3"},
        {"limit": 0},
        {"max_steps": -1},
        {"gpus_per_model": -1},
        {"watch_timeout": float("nan")},
        {"on_overflow": "cut"},
        {"eval_type": "rule_check,llm"},
        {"report_to": ["nowhere"]},
        {"harbor_args": "--x 'open"},
    ],
    ids=str,
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(ae.InputError, match=f"`{next(iter(wrong))}=`"):
        RunSpec(**wrong)


@pytest.mark.parametrize("command", ["run", "tasks"])
def test_flags_and_python_have_the_same_defaults(command):
    flags = parse([command, "--output_dir", "out"])
    for group in (RunSpec, spec.DataSpec, spec.VllmSpec, spec.SshSpec):
        assert group(**options.settings(flags, group)) == group()


def test_a_flag_reaches_only_its_own_group():
    for command, has, lacks in [("run", spec.DataSpec, RunSpec), ("tasks", RunSpec, spec.DataSpec)]:
        flags = parse([command, "--output_dir=out", "--limit=2", "--model=judge"])
        assert options.settings(flags, has)["limit"] == 2
        assert not {"limit", "judge", "checks"} & options.settings(flags, lacks).keys()


def test_a_functions_own_parameter_wins():
    @takes(spec.RequestSpec, spec.AgentSpec)
    def work(task, *, concurrency=4, **settings):
        """Do it.

        Args:
            concurrency: My own words.

        Returns:
            The settings.
        """
        return concurrency, settings

    assert str(inspect.signature(work)) == "(task, *, concurrency=4, max_steps: int = 30)"
    assert work.__doc__.count("concurrency:") == 1 and work.__doc__.index("max_steps:") < work.__doc__.index("Returns:")
    assert work(task="t", max_steps=2) == (4, {"max_steps": 2})
    with pytest.raises(TypeError, match=r"work.*'trials'"):
        work("t", trials=2)


@pytest.mark.parametrize("buffering", ["", "1"])
@pytest.mark.parametrize("words", [["inspect", str(DEMO)], ["run", "--help"]], ids=["inspect", "help"])
def test_a_closed_pipe_ends_in_silence(words, buffering):
    reader, writer = os.pipe()
    os.close(reader)
    program = "import sys; from agenteval.cli.main import main; sys.exit(main())"
    environment = os.environ | {"PYTHONUNBUFFERED": buffering}
    done = subprocess.run(
        [sys.executable, "-c", program, *words], stdout=writer, stderr=subprocess.PIPE, env=environment
    )
    os.close(writer)
    assert done.stderr == b"" and done.returncode in ((141,) if words[0] == "inspect" else (0, 141))
