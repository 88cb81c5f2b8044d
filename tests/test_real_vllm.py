"""A real vLLM with SmolLM2-135M. This tests the plumbing, and nothing about a model's quality."""

import os
import runpy
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import DEMO, need, program

import agenteval as ae
from agenteval.resources import CONFIGS


@pytest.fixture
def model():
    need(os.environ.get("AGENTEVAL_TEST_VLLM"), "set AGENTEVAL_TEST_VLLM=1 to start a real vLLM")
    program("vllm")
    # A CPU without bfloat16 instructions is many times faster in float32.
    settings = {"chat_template": CONFIGS / "chatml-tools.jinja", "vllm_args": "--enforce-eager --dtype float32"}
    return ae.Checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct", output_length=24, max_model_len=800, **settings)


def assert_replayed(run):
    steps = run.summary["steps"]
    assert steps["scored"] > 0 and steps["context_overflow"] > 0 and steps["error"] == steps["missing"] == 0
    assert run.summary["usage"]["cached_tokens"] > 0 and run.summary["versions"]["server"].startswith("vllm")


def test_a_replay_on_a_real_server(model):
    assert_replayed(ae.evaluate(ae.Dataset(DEMO, limit=2), model, on_overflow="skip"))


def test_trials_on_a_real_server(model):
    """Samples are added to a step that has some, and a request with `n` gives each of them its own tokens."""
    with ae.serve(replace(model, temperature=1.0)) as served:
        first = ae.evaluate(ae.Dataset(DEMO, limit=2), served, on_overflow="skip", trials=2)
        kept = {
            (key, trial): tokens for key, trial, tokens in first.steps[["key", "trial", "completion_tokens"]].values
        }
        run = ae.evaluate(ae.Dataset(DEMO, limit=2), served, on_overflow="skip", trials=4)
    assert_replayed(run)
    scored = run.steps[run.steps["status"] == "scored"]
    assert len(scored) == 4 * run["steps"]["scored"] and scored["completion_tokens"].between(1, 24).all()
    assert all(kept[one.key, one.trial] == one.completion_tokens for one in scored.itertuples() if one.trial < 2)
    assert set(scored["trial"][scored["prompt_tokens"] > 0]) == {0, 2}  # A request's prompt is counted once.


def test_both_judges_on_a_real_server(model):
    judge = replace(model, max_model_len=2048, output_length=160)
    run = ae.evaluate(ae.Dataset(DEMO, limit=1), ae.Recorded(), eval_type="llm_msg,llm_req", judge=judge)
    for kind, units in {"llm_msg": 4, "llm_req": 1}.items():
        assert run.summary[kind]["judged"] + run.summary[kind]["unknown"] == units
    assert not any("refused" in warning for warning in run.summary["warnings"])


def test_an_agent_on_a_real_server(model):
    report = ae.run_task_eval("aml", ae.agent(replace(model, max_model_len=2048), max_steps=2), limit=2)
    assert report["scored"] == 2 and report["avg_prompt_tokens"] > 100


def test_reloaded_weights_score_as_on_a_fresh_start(model):
    """The third checkpoint has the weights of the first. Each is deleted, as a Trainer may do."""
    bench = runpy.run_path(str(Path(__file__).parents[1] / "bench/sweep.py"))
    bench["write_checkpoints"](Path("sft"), 2, tied=False)
    shutil.copytree("sft/checkpoint-1", "sft/checkpoint-3")
    callback = ae.TrainerCallback(bench["testset"](), "out", gpus=[], serving=model, **bench["WORK"])
    arguments = SimpleNamespace(output_dir="sft")
    for step in (1, 2, 3):
        callback.on_save(arguments, state := SimpleNamespace(is_world_process_zero=True, global_step=step), None)
        shutil.rmtree(f"sft/checkpoint-{step}")
    callback.on_train_end(arguments, state, None)
    first, second, third = bench["results"](callback.runs)
    assert first == third != second and not Path("out/logs/checkpoint-3.log").exists()
