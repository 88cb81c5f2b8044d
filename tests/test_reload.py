"""A sweep reloads weights in place only where that is proved, with a stand-in for vLLM."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import psutil
import pytest
from helpers import TEMPLATE, checkpoint, gone, until

import agenteval as ae
from agenteval.pool import run_sync
from agenteval.serving.reloader import Reloader
from agenteval.tasks.gateway import Gateway


def train(*skills, **files):
    folders = [checkpoint(Path(f"sft/checkpoint-{n + 1}"), f"{n:08}".encode()) for n in range(len(skills))]
    for folder, skill in zip(folders, skills, strict=True):
        for name, text in {"skill": str(skill), **files}.items():
            (folder / name).write_text(text)
    return folders


def started(fake_vllm):
    return "".join(start["arguments"][1][-1] for start in fake_vllm.starts())


@pytest.fixture
def sweep(capsys, fake_vllm, five_steps):
    """Gives the steps that got a fresh start, and the notices. Each reply must come from its run's own weights."""

    def run(answering):
        ae.sweep(five_steps, "sft", "out")
        assert [name[-1] for name, _ in fake_vllm.requests()] == [step for step in answering for _ in range(5)]
        assert until(lambda: all(gone(pid) for start in fake_vllm.starts() for pid in start["pids"]))
        return started(fake_vllm), capsys.readouterr().err

    return run


def test_two_starts_serve_every_checkpoint(sweep):
    train(0.1, 0.2, 0.3, 0.4)
    starts, said = sweep("1234")
    assert starts == "12" and said.count("now has the weights") == 2


@pytest.mark.parametrize(
    ("fault", "notice"),
    [
        ("nothing", "did not give the log probabilities"),
        ("stale_head", "tied embeddings"),
        ("missing", "answered 404"),
        ("cache_held", "prefix cache"),
    ],
)
def test_a_wrong_reload_is_caught(sweep, fake_vllm, fault, notice):
    train(0.1, 0.2, 0.3, reload=fault)
    starts, said = sweep("123")
    assert starts == "123" and said.count(notice) == 1
    assert fake_vllm.starts()[-1]["env"]["VLLM_SERVER_DEV_MODE"] == "0"


@pytest.mark.parametrize(("fault", "expected"), [("", "123"), ("stale_head", "1234")])
def test_checkpoints_that_answer_alike_prove_nothing(sweep, fault, expected):
    train(0.1, 0.1, 0.3, 0.4, reload=fault)
    starts, said = sweep("1234")
    assert starts == expected and "cannot be checked" in said


@pytest.mark.parametrize(("fault", "since"), [("nothing", 2), ("cache_held", 3)])
def test_a_reload_that_fails_after_the_proof_gets_a_fresh_start(sweep, fault, since):
    (train(0.1, 0.2, 0.3, 0.4)[since] / "reload").write_text(fault)
    assert sweep("1234")[0] == "124"


def test_weights_that_cannot_be_loaded_get_no_score(sweep):
    (train(0.1, 0.2, 0.3, 0.4, 0.5)[2] / "crash").touch()
    assert sweep("1245")[0] == "1234" and not Path("out/infer_out/checkpoint-3.jsonl").exists()


@pytest.mark.parametrize("other", ["config", "template", "tokenizer", "tensors"])
def test_another_kind_of_checkpoint_is_not_reloaded(sweep, other):
    last = train(0.1, 0.2, 0.3)[-1]
    if other == "config":
        checkpoint(last, rope_theta=5)
    elif other == "template":
        checkpoint(last, template=TEMPLATE + " ")
    elif other == "tokenizer":
        (last / "tokenizer.json").write_text("{}")
    else:
        (last / "model.safetensors").write_bytes((last / "model.safetensors").read_bytes().replace(b'"w"', b'"v"'))
    assert sweep("123")[0] == "123"


def test_an_adapter_among_whole_weights(sweep, fake_vllm):
    first, _, adapter, *_ = train(0.1, 0.2, 0.3, 0.4, 0.5)
    (adapter / "config.json").unlink()
    (adapter / "model.safetensors").rename(adapter / "adapter_model.safetensors")
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(first.absolute())}))
    assert sweep("12345")[0] == "1214"
    assert [start["env"]["VLLM_SERVER_DEV_MODE"] for start in fake_vllm.starts()] == ["1", "1", "0", "1"]


def test_a_judge_that_must_be_started_finds_the_gpus_free(fake_vllm, five_steps):
    train(0.1, 0.2, 0.3)
    ae.sweep(five_steps, "sft", eval_type="llm_req", judge=ae.Checkpoint(checkpoint(Path("judge-j"))))
    assert started(fake_vllm) == "1j2j3j"


def test_the_callback_reloads_though_checkpoints_are_deleted(fake_vllm, five_steps):
    callback, arguments = ae.TrainerCallback(five_steps, "out"), SimpleNamespace(output_dir="sft")
    for step, folder in enumerate(train(0.1, 0.2, 0.3), 1):
        callback.on_save(arguments, state := SimpleNamespace(is_world_process_zero=True, global_step=step), None)
        shutil.rmtree(folder)
    callback.on_train_end(arguments, state, None)
    assert len(callback.runs) == 3 and started(fake_vllm) == "12" and fake_vllm.requests()[-1][0] == "checkpoint-3"


def test_the_routes_without_a_key_are_on_a_private_socket_only(fake_vllm, tmp_path, monkeypatch):
    async def statuses(gateway):
        async with gateway.listening(), aiohttp.ClientSession(headers={"x-api-key": gateway.key}) as session:
            body, routes = {"messages": [{"content": "Hello"}]}, ("v1/chat/completions", "collective_rpc")
            return [(await session.post(f"{gateway.url}/{route}", json=body)).status for route in routes]

    (long := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    with Reloader() as shared, ae.Checkpoint(train(0.1)[0], _launcher=shared).serve(Path("log")) as endpoint:
        folder = Path(shared.socket).parent
        assert folder.stat().st_mode & 0o777 == 0o700
        assert not psutil.Process(fake_vllm.starts()[0]["pids"][0]).net_connections("inet")
        assert run_sync(statuses(Gateway(endpoint, Path("failures.json")))) == [200, 404]
    assert not folder.exists()
