"""A sweep on a real local Ray cluster of two nodes, with a stand-in for vLLM and logical GPUs."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from helpers import call, checkpoint, gone, trajectory, until

import agenteval as ae


@pytest.fixture
def cluster(fake_vllm, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps every node on loopback.
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "num_gpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    cluster.add_node(**node)
    yield cluster.address
    cluster.shutdown()


def test_a_killed_worker_costs_only_its_unfinished_work(cluster, fake_vllm):
    data = [trajectory("t", *([call("Read", path=path)] for path in "ab" * 10))]
    for step in (1, 2, 3):
        (checkpoint(Path(f"sft/checkpoint-{step}"), f"{step:08}".encode()) / "slow").write_text("0.2")
    Path("sft/checkpoint-3/crash").touch()

    def kill_one():
        until(lambda: sum(name == "checkpoint-1" for name, _ in fake_vllm.requests()) >= 8, 180)
        [server] = [start["pids"][0] for start in fake_vllm.starts() if start["arguments"][1].endswith("-1")]
        psutil.Process(server).parent().parent().kill()

    with ThreadPoolExecutor(1) as thread:
        killer = thread.submit(kill_one)
        done = ae.sweep(data, "sft", ray=cluster, concurrency=1, eval_type="rule_check,likelihood")
        killer.result()
    assert [run.summary["rule_check"]["tool_call_exact_match_rate"] for run in done] == [0.5, 0.5]
    assert [run.summary["steps"]["scored"] for run in done] == [20, 20]
    assert [run.summary["likelihood"]["scored"] for run in done] == [20, 20]
    assert (
        "out of memory" in done.failures["checkpoint-3"]
        and "out of memory" in Path("results/logs/checkpoint-3.log").read_text()
    )
    assert len(fake_vllm.starts()) == 4 and len(fake_vllm.requests()) <= 42
    assert until(lambda: all(gone(pid) for start in fake_vllm.starts() for pid in start["pids"]))


def test_a_run_that_trails_another_under_way_is_dropped(cluster, fake_vllm):
    data = [trajectory(f"t{n}", [call("Read", path="a")]) for n in range(40)]
    for step, (reply, slow) in {1: ("b", "0.5"), 2: ("a", "0")}.items():
        folder = checkpoint(Path(f"sft/checkpoint-{step}"), f"{step:08}".encode())
        (folder / "reply").write_text(reply), (folder / "slow").write_text(slow)
    done = ae.sweep(data, "sft", ray=cluster, concurrency=1, early_stop=True)
    assert [run.summary["dropped"] for run in done] == ["checkpoint-2", None] and len(fake_vllm.starts()) == 2
