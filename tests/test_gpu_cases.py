"""What vLLM is given on GPUs, and the callback in distributed training. A stand-in plays vLLM."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import call, checkpoint, lines, trajectory
from test_training_loop import saves

import agenteval as ae
from agenteval.analysis.summary import series_of
from agenteval.serving import probe
from agenteval.serving.families import parallelism


def started_with(fake_vllm, folder, **settings):
    with ae.serve(ae.Checkpoint(folder, **settings)):
        return " ".join(fake_vllm.starts()[-1]["arguments"])


def adapter(folder, base, weight):
    folder.mkdir()
    header = json.dumps({f"base_model.model.{weight}.0.q_proj.lora_A.weight": {"data_offsets": [0, 0]}}).encode()
    (folder / "adapter_model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    (folder / "adapter_config.json").write_text(json.dumps({"r": 8, "base_model_name_or_path": str(base.absolute())}))
    return folder


@pytest.mark.parametrize(
    ("heads", "shared", "gpus", "sizes"),
    [(40, 10, 8, (2, 4)), (28, 4, 7, (1, 7)), (28, 4, 8, (4, 2)), (64, 4, 8, (8, 1)), (32, None, 4, (4, 1))],
)
def test_the_tensor_size_fits_both_kinds_of_head(heads, shared, gpus, sizes):
    assert parallelism({"num_attention_heads": heads, "num_key_value_heads": shared}, gpus, None, None) == sizes


def test_a_hybrid_multimodal_model_starts_and_gpus_get_no_small_chunks(fake_vllm, monkeypatch):
    config = {"vision_config": {}, "text_config": {"layer_types": ["linear_attention"], "num_attention_heads": 16}}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    words = started_with(fake_vllm, checkpoint(Path("hybrid"), **config), startup_timeout=3000)
    assert "--max-num-seqs 64 --language-model-only" in words and "--max-num-batched-tokens" not in words
    assert fake_vllm.starts()[0]["env"]["VLLM_ENGINE_READY_TIMEOUT_S"] == "3000"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    words = started_with(fake_vllm, checkpoint(Path("plain")))
    assert "--max-num-batched-tokens 1024" in words and "--max-num-seqs" not in words and "--language" not in words


@pytest.mark.parametrize("settings", [{"data_parallel_size": 2}, {"vllm_args": "-tp 2"}])
def test_a_trajectory_stays_on_one_rank(fake_vllm, monkeypatch, settings):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    data = [trajectory(f"t{number}", *[[call("Read", path="a")]] * 4) for number in range(6)]
    ae.evaluate(data, ae.Checkpoint(checkpoint(Path("model")), **settings), concurrency=2)
    asked = {(first, rank) for first, rank in lines("bin/ranks.jsonl") if first.startswith("t")}
    assert len(asked) == 6 and {rank for _, rank in asked} == {"0", "1"}


def test_an_adapter_that_vllm_would_ignore_is_refused():
    base = checkpoint(Path("base"), model_type="qwen3_5", vision_config={}, text_config={})
    with pytest.raises(ae.InputError, match="vLLM would apply none"):
        ae.Checkpoint(adapter(Path("text"), base, "model.layers")).origin()
    assert ae.Checkpoint(adapter(Path("whole"), base, "model.language_model.layers")).origin().fingerprint


def test_what_fsdp_saves():
    folder = adapter(Path("lora"), checkpoint(Path("base")), "model.layers")
    before = ae.Checkpoint(folder).origin().fingerprint
    (folder / "pytorch_model_fsdp.bin").write_bytes(b"state")
    assert ae.Checkpoint(folder).origin().fingerprint == before
    Path("sharded/pytorch_model_fsdp_0").mkdir(parents=True)
    assert "accelerate merge-weights pytorch_model_fsdp_0" in probe.problem(Path("sharded"))


def test_a_step_that_is_saved_twice_and_a_name_with_a_number(fake_vllm, five_steps):
    callback = ae.TrainerCallback(five_steps, "out", name="bs-20")
    for step in (10, 20, 20):
        arguments = saves(callback, step)
    callback.on_train_end(*arguments)
    assert [run.name for run in callback.runs] == ["bs-20-checkpoint-10", "bs-20-checkpoint-20"]
    assert not callback.failures and {series_of(run.record) for run in callback.runs} == {"bs-20-checkpoint"}


TRAINING = """
import sys
sys.path.append({tests!r})
import agenteval as ae
from test_training_loop import saves
callback = ae.TrainerCallback({data!r}, "out")
arguments = saves(callback, 10, slow="0.2")
"""


def train(five_steps, ending):
    script = TRAINING.format(tests=str(Path(__file__).parent), data=str(five_steps)) + ending
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)


def test_in_distributed_training_it_waits_at_the_exit(fake_vllm, five_steps):
    done = train(five_steps, "arguments[0].world_size = 8\ncallback.on_train_end(*arguments)\nprint(callback.runs)")
    assert (done.returncode, done.stdout) == (0, "[]\n"), done.stderr
    assert ae.load_run("out")["steps"]["scored"] == 5 and not list(Path("sft").glob(".agenteval*"))


def test_nothing_is_held_after_training_raises(fake_vllm, five_steps):
    assert train(five_steps, "raise RuntimeError('out of memory')").returncode == 1
    assert [path.name for path in Path("sft").iterdir()] == ["checkpoint-10"]
