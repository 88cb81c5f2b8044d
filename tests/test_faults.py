"""Seeded faults against loopback servers. After a resume the scores are those of an undisturbed run."""

import json
import random
import resource
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from zlib import crc32

import pytest
from helpers import call, lines, save, says, trajectory, until, verdict

import agenteval as ae
from agenteval.inference.scripted import Response, ScriptedServer

UNITS = 24


def identity(request):
    return json.dumps(request["messages"])


def honest(request):
    """A model whose reply depends on the request alone."""
    chance = crc32(identity(request).encode())
    return verdict(chance % 5 + 1) if "response_format" in request else says([call("Read", path="ab"[chance % 2])])


@pytest.fixture(params=["replay", "judge", "tasks"])
def job(request, cli):
    """A command that makes 24 requests, its journal, and the scores of an undisturbed run."""
    data = save(Path("data.jsonl"), [trajectory(f"t{n}", *[[call("Read", path="a")]] * 4) for n in range(UNITS // 4)])
    suite = save(Path("suite.jsonl"), [{"prompt": f"Task {n}", "must_not_match": "x" * (n % 3)} for n in range(UNITS)])
    words, journal = {
        "replay": (["run", "--data_path", data, "--served_model", "m", "--endpoint"], "infer_out/r.jsonl"),
        "judge": (
            ["run", "--data_path", data, "--recorded", "--eval_type=llm_msg", "--model=m", "--judge_url"],
            "r/verdicts.jsonl",
        ),
        "tasks": (
            ["tasks", "--suite", suite, "--max_steps=1", "--served_model", "m", "--endpoint"],
            "r/attempts.jsonl",
        ),
    }[request.param]

    def command(server, folder="out"):
        return [*map(str, words), server.url, "--name=r", "--concurrency=3", f"--output_dir={folder}"]

    def scores(folder="out"):
        summary = ae.load_run(folder, "r").summary
        return {
            key: counts for key, counts in summary["counts"].items() if "latency" not in key and "tokens" not in key
        }

    with ScriptedServer(honest) as server:
        assert cli(*command(server, "calm")).status == 0 and len(server.requests) == UNITS
    path = Path("out", journal)

    def stored():
        whole = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        return sum(json.loads(line)["status"] != "error" for line in whole)

    def resumes():
        """Only what is not stored is asked for, on another port, and the scores are those of the calm run."""
        before = stored()
        with ScriptedServer(honest) as server:
            assert cli(*command(server)).status == 0
        assert len(server.requests) == UNITS - before and len(lines(path)) == UNITS and scores() == scores("calm")

    return SimpleNamespace(command=command, path=path, stored=stored, resumes=resumes)


def start(command, **options):
    program = "import sys; from agenteval.cli.main import main; sys.exit(main())"
    return subprocess.Popen([sys.executable, "-c", program, *command], stderr=subprocess.PIPE, text=True, **options)


def stalls_after(count, released):
    """Answers so many requests, and holds the rest."""
    tickets = iter(range(10**6))

    def answer(request):
        if next(tickets) >= count:
            released.wait(60)
        return honest(request)

    return answer


def test_a_flaky_server(job, cli):
    tries, hung, answered = Counter(), threading.Event(), Counter()
    faults = [
        lambda _: Response(429, "slow down", {"Retry-After": "0"}),
        lambda _: Response(503, "busy"),
        lambda _: Response(502, "<html><h1>Bad Gateway</h1></html>"),
        lambda _: Response(200, "<html>Please log in</html>"),
        lambda _: Response(200, {"choices": []}),
        lambda _: None,
        lambda _: hung.wait(30) and None,
    ]

    def flaky(request):
        tries[name := identity(request)] += 1
        seeded = random.Random(f"{name} {tries[name]}")
        if seeded.random() < 0.55:
            return seeded.choices(faults, [3] * 6 + [1])[0](request)
        answered[name] += 1
        message = honest(request)
        return Response(200, {"choices": [{"message": says(message)}]}) if seeded.random() < 0.3 else message

    with ScriptedServer(flaky) as server:
        result = cli(*job.command(server), "--timeout=2")
        hung.set()
    assert result.status == (job.stored() < UNITS) and sum(tries.values()) > 1.5 * UNITS
    assert set(answered.values()) == {1} and job.stored() == len(answered)
    job.resumes()


def test_a_server_that_dies(job, cli):
    def dying(request):
        if len(server.requests) > 9:
            server.socket.close()
            return None
        return honest(request)

    with ScriptedServer(dying) as server:
        result = cli(*job.command(server))
    assert result.status == 1 and "again to resume" in result.err and 0 < job.stored() <= 9
    job.resumes()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_signal_at_a_random_moment_and_a_torn_line(job, cli, how):
    released, count = threading.Event(), random.Random(f"{job.path}{how}").randrange(2, UNITS - 2)
    with ScriptedServer(stalls_after(count, released)) as server:
        child = start(job.command(server), preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        until(lambda: len(server.requests) >= count and job.stored())
        second = cli(*job.command(server))
        child.send_signal(how)
        said = child.communicate(timeout=30)[1]
        released.set()
    assert second.status == 2 and "Another process" in second.err
    assert "Traceback" not in said and child.returncode == (130 if how == signal.SIGINT else -how)
    with job.path.open("ab") as journal:
        journal.write(b'{"key": "half a li')
    job.resumes()


def test_a_full_disk(job):
    """A limit on the size of files fails a write midway, as a full disk does."""
    released = threading.Event()
    with ScriptedServer(stalls_after(5, released)) as server:
        child = start(job.command(server))
        until(lambda: job.stored() == 5)
        resource.prlimit(child.pid, resource.RLIMIT_FSIZE, (job.path.stat().st_size + 50,) * 2)
        released.set()
        said = child.communicate(timeout=60)[1]
    assert (
        child.returncode == 1
        and "the same command again to resume" in said
        and "Traceback" not in said
        and job.stored() == 5
    )
    job.resumes()


@pytest.mark.parametrize(("status", "said"), [(401, "refused the key"), (404, "does not know this model")])
def test_a_wrong_key_or_model_stops_at_once(job, cli, status, said):
    with ScriptedServer(lambda request: Response(status, {"error": {"message": "no"}})) as server:
        result = cli(*job.command(server))
    assert result.status == 2 and said in result.err and len(server.requests) <= 3
    job.resumes()
