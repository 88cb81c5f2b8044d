import os
from types import SimpleNamespace

import pytest
from helpers import TOOLS, call, install_fake_vllm, save, says, trajectory
from hypothesis import HealthCheck, settings

import agenteval as ae
from agenteval.cli.main import main
from agenteval.inference import failures

quiet = [HealthCheck.function_scoped_fixture, HealthCheck.too_slow, HealthCheck.differing_executors]
settings.register_profile(
    "seeded", derandomize=True, suppress_health_check=quiet, deadline=None, max_examples=150, database=None
)
settings.load_profile("seeded")

# What `make test-quick` leaves out, to stay quick: whole files, then single tests.
SLOW = """
    test_actions.py
    test_cost.py
    test_docs.py
    test_explorer.py
    test_faults.py
    test_trimming.py
    test_syntaxes.py
    test_task_copies.py
    test_format_v1_e03aa56.py
    test_format_v1_functions.py
    test_gpu_cases.py
    test_guides.py
    test_harbor.py
    test_make_tasks.py
    test_many_runs.py
    test_mined_samples.py
    test_page_cases.py
    test_pages.py
    test_pipeline_cases.py
    test_ray.py
    test_real_likelihood.py
    test_real_vllm.py
    test_reload.py
    test_repositories.py
    test_a_step_alone_is_graded_as_in_a_run
    test_sandbox.py
    test_set_up.py
    test_ssh.py
    test_statistics.py
    test_suites.py
    test_summary.py
    test_task_verdicts.py
    test_templates.py
    test_training_data.py
    test_training_loop.py
    test_trials.py
    test_veto.py

    test_a_huge_argument_is_assessed
    test_a_sweep_goes_in_order_survives_a_failure_and_skips_what_is_done
    test_huge_deep_and_odd_input_is_scored
    test_the_ceiling_stays_out_of_the_ranking
    test_the_command_with_both_judges_and_a_replay_beside_it
    test_the_demo_has_a_winner_and_a_trivial_baseline_everywhere
    test_the_demos_folder_has_a_verdict_for_each_kind
    test_the_explorer_in_jupyterlab
""".split()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name in SLOW or item.originalname in SLOW:
            item.add_marker(pytest.mark.slow)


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
    return install_fake_vllm(tmp_path / "bin", monkeypatch)
