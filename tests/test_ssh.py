"""Running vLLM over SSH, against a real sshd and a stand-in for vLLM."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import checkpoint, gone, lines, until
from sshd import sshd

import agenteval as ae
from agenteval.serving import ssh

AWKWARD = 'my "runs" it\'s $(touch oops) 模型'


@pytest.fixture
def remote(request, tmp_path, monkeypatch, fake_vllm, five_steps):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with sshd(tmp_path / "server", getattr(request, "param", "")) as server:
        (server.home / ".bashrc").write_text("echo Welcome\n")
        (environment := server.home / "micromamba/envs" / AWKWARD).mkdir(parents=True)
        (environment / "bin").symlink_to(fake_vllm.folder)
        server.model = checkpoint(server.home / AWKWARD / "checkpoint-5")
        server.words = ["run", "--data_path", five_steps, "--output_dir", "out", "--concurrency", 1]
        server.words += ["--model_dir", f"~/{AWKWARD}", "--conda_env", AWKWARD]
        server.login = ["--remote_host", "127.0.0.1", "--remote_port", server.port, "--remote_user", "tester"]
        server.command = [*server.words, *server.login, "--remote_key", server.key]
        server.command += ["--accept_host_key", server.fingerprint]
        yield server


def test_host_keys_passwords_and_an_awkward_path(remote, cli, fake_vllm):
    command = [*remote.words, *remote.login, "--remote_password"]
    unknown = cli(*command, remote.password)
    assert unknown.status == 2 and f"--accept_host_key {remote.fingerprint}" in unknown.err
    assert cli(*command, remote.password, "--accept_host_key", "SHA256:other").status == 2
    wrong = cli(*command, "not-the-password", "--accept_host_key", remote.fingerprint)
    assert wrong.status == 2 and "refused the login" in wrong.err and "not-the-password" not in wrong.err
    assert cli(*command, remote.password).status == 0
    [start] = fake_vllm.starts()
    assert start["arguments"][1] == str(remote.model) and start["env"]["CONDA_PREFIX"].endswith(AWKWARD)
    assert all(map(gone, start["pids"])) and not list(Path().rglob("oops"))
    assert "non-default args" in Path("out/logs/checkpoint-5.log").read_text()
    assert not any(remote.password.encode() in path.read_bytes() for path in Path("out").rglob("*") if path.is_file())

    other = Path(f"{remote.key}.pub").read_text()
    Path(".ssh/known_hosts").write_text(f"[127.0.0.1]:{remote.port} {other}")
    assert "has changed" in cli(*command, remote.password, "--accept_host_key", remote.fingerprint).err


def test_a_sweep_by_key_and_ssh_config(remote, cli):
    Path(".ssh").mkdir()
    Path(".ssh/config").write_text(
        f"Host gpu\nHostName 127.0.0.1\nPort {remote.port}\nUser tester\nIdentityFile {remote.key}"
    )
    login = ["--remote_host", "gpu", "--accept_host_key", remote.fingerprint]
    assert cli(*remote.words, *login, "--checkpoints", "all", "--eval_type=rule_check,likelihood").status == 0
    assert ae.load_run("out")["likelihood"]["scored"] == 5
    missing = cli(*remote.words, *login, "--conda_env", "nowhere")
    assert missing.status == 2 and "--conda_env nowhere was not found" in missing.err


@pytest.mark.parametrize(("remote", "starts"), [("", 2), ("AllowStreamLocalForwarding no", 3)], indirect=["remote"])
def test_weights_are_reloaded_if_sockets_are_forwarded(remote, five_steps, capsys, fake_vllm, starts):
    for step in (6, 7):
        (checkpoint(remote.model.with_name(f"checkpoint-{step}")) / "skill").write_text(f"0.{step}")
    login = {"port": remote.port, "key": str(remote.key), "accept_host_key": remote.fingerprint}
    host = ae.Remote("tester@127.0.0.1", conda_env=AWKWARD, **login)
    assert not ae.sweep(five_steps, ae.Checkpoint(remote.model.parent, host=host)).failures
    assert len(fake_vllm.starts()) == starts
    assert ("does not forward Unix sockets" in capsys.readouterr().err) == (starts == 3)
    assert [name for name, _ in fake_vllm.requests()] == [f"checkpoint-{step}" for step in (5, 6, 7) for _ in range(5)]


@pytest.mark.parametrize("fault", ["dropped", "killed", "silent"])
def test_no_server_is_left_and_the_same_command_resumes(remote, cli, fake_vllm, monkeypatch, fault):
    (remote.model / "slow").write_text("1")
    replies = Path("out/infer_out/checkpoint-5.jsonl")
    if fault == "killed":
        client = subprocess.Popen([sys.executable, "-m", "agenteval.run_eval", *map(str, remote.command[1:])])
        until(replies.exists)
        client.kill()
        client.wait()
    else:
        monkeypatch.setattr(ssh, "PATIENCE", 4.0 if fault == "silent" else 60.0)
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(cli, *remote.command)
            until(replies.exists)
            sessions = [child for child in remote.process.children(recursive=True) if child.name().startswith("sshd")]
            if fault == "silent":
                for session in sessions:
                    session.suspend()
                until(lambda: all(map(gone, fake_vllm.starts()[0]["pids"])))
            for session in sessions:
                session.kill()
            assert running.result().status == 1 and "SSH connection" in running.result().err
    assert until(lambda: all(map(gone, fake_vllm.starts()[0]["pids"])))
    (remote.model / "slow").unlink()
    stored, asked = sum(line["status"] == "scored" for line in lines(replies)), len(fake_vllm.requests())
    assert cli(*remote.command).status == 0 and len(fake_vllm.requests()) - asked == 5 - stored < 5
    assert ae.load_run("out").summary["rule_check"]["tool_call_exact_match_rate"] == 0.4
