"""Sweeps, shared servers and several endpoints, with a stand-in for vLLM."""

import json
import threading
from pathlib import Path

import pytest
from helpers import call, checkpoint, gone, trajectory, until

import agenteval as ae
from agenteval.inference.scripted import ScriptedServer
from agenteval.serving import training


def test_a_sweep_goes_in_order_survives_a_failure_and_skips_what_is_done(cli, fake_vllm, five_steps):
    for step in (1000, 200, 900):
        checkpoint(Path(f"sft/checkpoint-{step}"), f"{step:08}".encode())
    checkpoint(Path("sft/checkpoint-1100"), b"half")
    Path("sft/checkpoint-900/crash").touch()
    words = ["run", "--model_dir", "sft", "--checkpoints", "all", "--data_path", five_steps, "--output_dir", "out"]
    first = cli(*words, "--name", "sft")
    assert first.status == 1 and "checkpoint-1100: model.safetensors is incomplete" in first.err
    assert "sft-checkpoint-1000 score the same" in first.out and Path("out/model_analysis/curve.png").exists()
    Path("sft/checkpoint-900/crash").unlink()
    assert cli(*words, "--name", "sft").status == 0
    assert [start["arguments"][1].rpartition("-")[2] for start in fake_vllm.starts()] == ["200", "900", "1000", "900"]


@pytest.mark.parametrize(
    ("layout", "which", "names"),
    [
        ("v1-20261201-093000/checkpoint-{}", "every:2", ["checkpoint-20"]),
        ("global_step_{}/actor/huggingface", [30, 10], ["global_step_10", "global_step_30"]),
    ],
)
def test_layouts_and_choices(fake_vllm, five_steps, layout, which, names):
    for step in (10, 20, 30):
        checkpoint(Path("sft", layout.format(step)))
    assert [run.name for run in ae.sweep(five_steps, "sft", checkpoints=which)] == names
    with pytest.raises(ae.InputError, match="has the steps 10, 20, 30"):
        ae.sweep(five_steps, "sft", checkpoints="15")


def test_adapters_share_one_server(fake_vllm, five_steps):
    base = checkpoint(Path("base")).absolute()
    for step, reply in {1: "a", 2: "c"}.items():
        folder = checkpoint(Path(f"lora/checkpoint-{step}"), f"{step:08}".encode())
        (folder / "config.json").unlink()
        (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")
        (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base), "r": 8 * step}))
        (folder / "reply").write_text(reply)
    assert [run.summary["rule_check"]["tool_call_exact_match_rate"] for run in ae.sweep(five_steps, "lora")] == [
        0.4,
        0.2,
    ]
    [start] = fake_vllm.starts()
    assert until(lambda: all(map(gone, start["pids"])))


def test_a_watch_waits_for_a_checkpoint_to_be_whole(fake_vllm, five_steps, monkeypatch):
    writes = iter([lambda: checkpoint(Path("sft/checkpoint-2"), b"half"), lambda: checkpoint(Path("sft/checkpoint-2"))])

    def wait(_):
        if not (write := next(writes, None)):
            raise KeyboardInterrupt
        write()

    checkpoint(Path("sft/checkpoint-1"))
    monkeypatch.setattr(training, "time", type("Clock", (), {"sleep": wait, "monotonic": lambda: 0}))
    done = ae.sweep(five_steps, "sft", watch=True)
    assert [run.name for run in done] == ["checkpoint-1", "checkpoint-2"] and not done.failures


def test_a_served_checkpoint_stays_up_until_it_is_closed(fake_vllm, five_steps):
    with ae.serve(checkpoint(Path("checkpoint-1"))) as server:
        ae.evaluate(five_steps, server)
        assert ae.run_task_eval([ae.Task("t", "Go")], ae.agent(server, max_steps=1))["scored"] == 1
        [start] = fake_vllm.starts()
        assert not any(map(gone, start["pids"]))
    assert until(lambda: all(map(gone, start["pids"])))
    assert (
        ae.evaluate(five_steps, ae.Checkpoint("checkpoint-1")).summary["steps"]["scored"]
        == len(fake_vllm.requests()) - 1
    )


def test_several_endpoints_share_a_run_by_trajectory():
    data, both = [trajectory(f"t{n}", *[[call("Read", path="a")]] * 6) for n in range(10)], threading.Barrier(2)

    def answer(request):
        both.wait(30)
        return "ok"

    with ScriptedServer(answer) as one, ScriptedServer(answer) as two:
        run = ae.evaluate(data, ae.Endpoint("ckpt", one.url, replicas=[two.url]), concurrency=1)
        seen = [{request["messages"][0]["content"] for request in server.requests} for server in (one, two)]
        assert run.summary["steps"]["scored"] == 60 and all(seen) and not seen[0] & seen[1]
        one.models, two.models = ([{"id": "ckpt", "root": root}] for root in ("/a", "/b"))
        with pytest.raises(ae.InputError, match="different models"):
            ae.evaluate(data, ae.Endpoint("ckpt", one.url, replicas=[two.url]))
