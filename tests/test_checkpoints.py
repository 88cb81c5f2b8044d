import contextlib
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import checkpoint, gone, until

import agenteval as ae
from agenteval.serving import probe
from agenteval.serving.host import GUARD, Host


def after(arguments, flag):
    return arguments[arguments.index(flag) + 1]


def all_gone(fake_vllm):
    return until(lambda: all(gone(pid) for start in fake_vllm.starts() for pid in start["pids"]))


def test_the_latest_whole_checkpoint_is_served_and_stopped(tmp_path, five_steps, fake_vllm, cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7")
    for step, weights in [(900, b"12345678"), (1000, b"abcdefgh"), (1100, b"abc")]:
        checkpoint(tmp_path / f"sft/checkpoint-{step}", weights, num_attention_heads=28)
    command = [
        "run",
        "--model_dir",
        "sft",
        "--data_path",
        five_steps,
        "--output_dir",
        "out",
        "--vllm_args",
        "--x 'a b'",
    ]
    done = cli(*command)
    assert done.status == 0 and "checkpoint-1100: model.safetensors is incomplete" in done.err and "8,192" in done.err
    [start] = fake_vllm.starts()
    expected = {"--host": "127.0.0.1", "--max-model-len": "8192", "--tool-call-parser": "hermes", "--x": "a b"}
    expected |= {"--generation-config": "vllm", "--tensor-parallel-size": "4", "--data-parallel-size": "2"}
    assert {flag: after(start["arguments"], flag) for flag in expected} == expected
    assert start["env"]["VLLM_ENFORCE_STRICT_TOOL_CALLING"] == "0"
    assert start["env"]["VLLM_API_KEY"] not in Path("out/logs/checkpoint-1000.log").read_text()
    assert all_gone(fake_vllm)
    assert cli(*command).status == 0 and len(fake_vllm.starts()) == 1


def test_other_weights_never_reuse_or_replace_replies(tmp_path, five_steps, fake_vllm):
    first = checkpoint(tmp_path / "runA/checkpoint-500")
    ae.evaluate(five_steps, ae.Checkpoint(first))
    stored = Path("results/infer_out/checkpoint-500.jsonl").read_bytes()
    ae.evaluate(five_steps, ae.Checkpoint(shutil.copytree(first, tmp_path / "copy/checkpoint-500")))
    for other in (checkpoint(first, b"changed!"), checkpoint(tmp_path / "runB/checkpoint-500", b"runB....")):
        for data in (five_steps, None):
            with pytest.raises(ae.InputError, match=r"other weights.*name=.*overwrite=True"):
                ae.evaluate(data, ae.Checkpoint(other))
    assert Path("results/infer_out/checkpoint-500.jsonl").read_bytes() == stored and len(fake_vllm.starts()) == 1


@pytest.mark.parametrize(
    "words", ["--config serve.yaml", "--config=serve.yaml", "--tool-parser-plugin serve.yaml", "--x.file serve.yaml"]
)
def test_a_changed_file_that_vllm_reads_is_another_run(tmp_path, five_steps, fake_vllm, words):
    model = ae.Checkpoint(checkpoint(tmp_path / "model"), vllm_args=words)
    Path("serve.yaml").write_text("dtype: half")
    ae.evaluate(five_steps, model)
    ae.evaluate(five_steps, model)
    Path("serve.yaml").write_text("dtype: float")
    with pytest.raises(ae.InputError, match=r"other settings.*vllm_args"):
        ae.evaluate(five_steps, model)
    assert len(fake_vllm.starts()) == 1


def test_changed_vllm_args_are_another_run_unless_they_are_harmless(tmp_path, five_steps, fake_vllm):
    def evaluate(words):
        return ae.evaluate(five_steps, ae.Checkpoint(model, vllm_args=words))

    model, thinking = checkpoint(tmp_path / "model"), "--default-chat-template-kwargs.enable_thinking"
    evaluate(f"{thinking} true")
    evaluate(f"--max_num_seqs=4 {thinking} true --gpu-memory-utilization 0.5 -pp 1 --no-enforce-eager")
    for other in (f"{thinking} false", "", f"{thinking} true --a-flag-of-a-later-release"):
        with pytest.raises(ae.InputError, match=r"other settings.*default-chat-template-kwargs"):
            evaluate(other)
    assert len(fake_vllm.starts()) == 1


def recorded(words):
    return ae.Checkpoint("model", vllm_args=words).origin().settings


def test_each_vllm_setting_has_one_record_whatever_its_spelling(tmp_path):
    checkpoint(tmp_path / "model")
    settings = [
        [
            """--speculative-config '{"method": "ngram", "n": {"k": 2}}'""",
            """--speculative_config='{"n":{"k":2},"method":"ngram"}'""",
            "-sc.method ngram --speculative-config.n.k=2",
        ],
        ["--speculative-config.method ngram"],
        ["-O3", "-O 3", "-O=3", "--optimization-level 3"],
        ["--seed 1 --trust-remote-code", "--trust_remote_code --seed=1"],
        ["--seed 1 --no-trust-remote-code"],
        ["--seed -1"],
        ["--seed 1 --seed 2"],
        ["--seed 2 --seed 1"],
        ["--seed 1 2"],
    ]
    records = [{recorded(words)["vllm_args"] for words in spellings} for spellings in settings]
    assert all(len(one) == 1 for one in records) and len(set.union(*records)) == len(settings)


def test_vllm_values_are_not_recorded_and_the_precision_is(tmp_path):
    checkpoint(tmp_path / "model")
    assert recorded("--max-num-seqs 4 -tp 2 --enforce-eager") == recorded("") and "vllm_args" not in recorded("")
    assert recorded("-q fp8") == recorded("") | {"precision": "--quantization fp8"}
    settings = recorded("""--loader '{"not-for-logs": "not-for-logs"}' --other.not-for-logs=not-for-logs""")
    assert "--loader" in settings["vllm_args"] and "not-for-logs" not in json.dumps(settings)


def test_a_file_for_vllm_is_read_on_the_checkpoints_host(tmp_path):
    class Elsewhere(Host):
        def ask(self, question, *arguments):
            with contextlib.chdir(tmp_path / "elsewhere"):
                return question(*arguments)

    checkpoint(tmp_path / "elsewhere/model")
    model = ae.Checkpoint("model", host=Elsewhere(), vllm_args="--config serve.yaml")
    Path("elsewhere/serve.yaml").write_text("seed: 1")
    first = model.origin().settings
    Path("serve.yaml").write_text("seed: 2")
    assert model.origin().settings == first
    Path("elsewhere/serve.yaml").write_text("seed: 2")
    assert model.origin().settings != first


@pytest.mark.parametrize(
    ("trouble", "message"),
    [("crash", "(?s)status 1.*CUDA out of memory"), ("hang", "`startup_timeout=2`"), ("die_after", "the engine died")],
)
def test_a_failing_server_shows_its_log_and_leaves_no_worker(tmp_path, five_steps, fake_vllm, trouble, message):
    (checkpoint(tmp_path / "model") / trouble).write_text("2")
    with pytest.raises(ae.AgentEvalError, match=message):
        ae.evaluate(five_steps, ae.Checkpoint("model", startup_timeout=2 if trouble == "hang" else 60), concurrency=1)
    assert all_gone(fake_vllm)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_killed_run_leaves_no_server_and_resumes(tmp_path, five_steps, fake_vllm, how):
    (checkpoint(tmp_path / "model") / "slow").write_text("0.3")
    flags = ["--model_path", "model", "--data_path", five_steps, "--output_dir", "results", "--concurrency", "1"]
    with subprocess.Popen([sys.executable, "-m", "agenteval.run_eval", *flags], stderr=subprocess.PIPE) as client:
        until(lambda: len(fake_vllm.requests()) >= 2)
        client.send_signal(how)
        assert b"Traceback" not in client.stderr.read()
    assert all_gone(fake_vllm)
    assert ae.evaluate(five_steps, ae.Checkpoint("model")).summary["steps"]["scored"] == 5
    assert len(fake_vllm.requests()) <= 6


def test_without_vllm_or_a_parser_it_says_what_to_do(tmp_path, five_steps, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ae.InputError, match=r"pip install vllm.*`url=`"):
        ae.evaluate(five_steps, ae.Checkpoint(checkpoint(tmp_path / "model")))
    plain = checkpoint(tmp_path / "plain", template="{{ tools }}{{ messages }}")
    with pytest.raises(ae.InputError, match="tool_call_parser="):
        ae.evaluate(five_steps, ae.Checkpoint(plain))


def test_a_missing_shard_or_tokenizer_is_unfinished(tmp_path):
    checkpoint(tmp_path / "checkpoint-1")
    (checkpoint(tmp_path / "checkpoint-2") / "tokenizer_config.json").unlink()
    index = json.dumps({"weight_map": {"w": "model-00002-of-00002.safetensors"}})
    (checkpoint(tmp_path / "checkpoint-3") / "model.safetensors.index.json").write_text(index)
    problems = [found["problem"] for found in probe.survey(str(tmp_path))]
    assert problems == [None, "it has no tokenizer yet", "model-00002-of-00002.safetensors is missing"]


def test_a_signal_during_the_guards_clean_up_leaves_no_server():
    with psutil.Popen([sys.executable, "-I", "-c", GUARD], stdin=subprocess.PIPE, bufsize=0) as guard:
        guard.stdin.write(b'{"command": ["sleep", "30"], "environment": {}}\n')
        [server] = until(guard.children)
        until(lambda: server.name() == "sleep" and guard.status() == psutil.STATUS_SLEEPING)
        guard.suspend()
        until(lambda: guard.status() == psutil.STATUS_STOPPED)
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGCONT):
            guard.send_signal(number)
        guard.wait(20)
    assert gone(server.pid)
