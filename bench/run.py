"""Measure agenteval beside its peers and floors, and print the table of the docs' Figures page.

Usage: run.py [PART ...], by the names in `main` (default: all).
The peers get their own environments under build/bench. The last three need `vllm` on the PATH.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from functools import partial
from itertools import accumulate

import workload
from cache import cache
from likelihood import likelihood
from sweep import sweep

import agenteval as ae
from agenteval.cli.main import main as command_line
from agenteval.serving.probe import machine
from agenteval.tasks.repository import prepared
from agenteval.tasks.workspace import Workspace
from agenteval.workflows.run import load_runs

BENCH, WORK = workload.ROOT / "bench", workload.ROOT / "build/bench"
PEERS = {
    "ragas": ["ragas==0.4.3", "langchain-community<0.4.2"],
    "agentevals": ["agentevals==0.0.9"],
    "inspect": ["inspect-ai==0.3.298", "openai"],
}
os.environ |= {"RAGAS_DO_NOT_TRACK": "true", "LANGSMITH_TRACING": "false", "PYTHONWARNINGS": "ignore"}


def python_of(peer):
    if peer not in PEERS:
        return sys.executable
    if not (ready := WORK / peer / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", WORK / peer], check=True)
        subprocess.run([WORK / peer / "bin/pip", "install", "--quiet", *PEERS[peer]], check=True)
        ready.touch()
    return WORK / peer / "bin/python"


def contest(job, *arguments):
    command = [python_of(job.partition("_")[2]), BENCH / "contestants.py", job, *arguments]
    return float(subprocess.check_output(command, text=True).split()[-1])


def process(*words, repeats=3):
    """The least wall seconds of a Python command, and its peak MB."""
    figures = []
    for _ in range(repeats):
        started = time.perf_counter()
        child = subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0, words
        figures.append((time.perf_counter() - started, usage.ru_maxrss / 1024))
    return min(figures)


def stats(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url.replace("v1", "stats")) as answer:
        return json.load(answer)


@contextmanager
def server(delay):
    port = machine()["port"]
    child, url = (
        subprocess.Popen([sys.executable, BENCH / "server.py", str(port), str(delay)]),
        f"http://127.0.0.1:{port}/v1",
    )
    try:
        while child.poll() is None:
            with suppress(OSError):
                stats(url)
                break
            time.sleep(0.1)
        yield url
    finally:
        child.terminate()
        child.wait()


def fresh(name):
    shutil.rmtree(WORK / name, ignore_errors=True)
    return WORK / name


def scoring():
    workload.write(folder := fresh("scoring"), [25] * 400)
    rounds = [[contest(f"score_{who}", folder) for who in ("agenteval", "ragas", "agentevals")] for _ in range(2)]
    ours, ragas, agentevals = (10_000 / min(times) for times in zip(*rounds, strict=True))
    yield "`rule_check` in memory, against ragas", f"{ours:,.0f} and {ragas:,.0f} steps/s", ours / ragas, "≥", 1
    yield "… against agentevals", f"{agentevals:,.0f} steps/s", ours / agentevals, "≥", 7


def reward():
    """Each round has a step of its own, so the time includes reading its history."""
    testset, _ = workload.write(fresh("reward"), [200] * 21)
    times = []
    for row in map(json.loads, testset.read_text().splitlines()):
        messages = row["messages"]
        sizes = accumulate(len(json.dumps(one, ensure_ascii=False).encode()) / 3 for one in messages)
        end = next(at for at, size in enumerate(sizes) if size > 60_000 and messages[at]["role"] == "assistant")
        replies = [one for one in messages[end:] if one["role"] == "assistant"][:8]
        grade = partial(ae.score_step, reference=messages[end], history=messages[:end], tools=row["tools"])
        times.append(1000 * seconds(lambda grade=grade, replies=replies: list(map(grade, replies))))
    work = "`score_step` on 8 replies after 60,000 tokens, in ms"
    yield work, f"the slowest of 20 steps: {max(times[1:]):.0f} ms", statistics.median(times[1:]), "≤", 20


def client():
    workload.write(folder := fresh("client"), [36] * 28)
    with server(0) as url:
        ours, size = contest("ask_agenteval", folder, url) / 1.008, stats(url)["kb"]
        floor, inspect = (contest(f"ask_{who}", folder, url) / 1.008 for who in ("aiohttp", "inspect"))
    yield (
        f"client CPU for a {size:.0f} KB request, against aiohttp",
        f"{ours:.2f} and {floor:.2f} ms",
        ours / floor,
        "≤",
        5,
    )
    yield "… Inspect without logs, against ours", f"{inspect:.1f} ms", inspect / ours, "≥", 20


def busy():
    testset, _ = workload.write(folder := fresh("busy"), [25] * 20 + [500], result_lines=8)
    with server(0.5) as url:
        ae.evaluate(testset, ae.Endpoint("bench", url), folder, concurrency=32)
        in_flight = stats(url)["in_flight"]
    yield "in flight, with half of the steps in one trajectory", f"{in_flight:.1f} of 32", in_flight / 32, "≥", 0.9


def graded(name, lengths, repeats):
    testset, predictions = workload.write(folder := fresh(name), lengths)
    again = ["-m", "agenteval.run_eval", "--output_dir", folder / "out"]
    first = process(*again, "--data_path", testset, "--predictions", predictions, repeats=repeats)
    return folder, first, process(*again, repeats=repeats)


def command():
    folder, first, again = graded("command", [25] * 2000, 3)
    floor, _ = process(BENCH / "contestants.py", "bare_json", folder)
    yield (
        "grading 50,000 stored replies, against bare `json`",
        f"{again[0]:.1f} and {floor:.1f} s",
        again[0] / floor,
        "≤",
        4,
    )
    yield "… from `--predictions`, storing them first", f"{first[0]:.1f} s", first[0] / floor, "≤", 4
    yield "… its peak memory, in MB", "", max(first[1], again[1]), "≤", 500


def disk(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def scale():
    (_, small, _), (folder, large, _) = graded("command", [25] * 2000, 1), graded("scale", [25] * 20_000, 1)
    size = sum(path.stat().st_size for path in folder.glob("*.jsonl")) / 1e9
    yield f"500,000 steps ({size:.1f} GB), against 50,000", f"{large[0]:.0f} s", large[0] / small[0], "≤", 11
    yield "… its peak memory, in MB", "", large[1], "≤", 1500
    figures = []
    with server(0) as url:
        for lengths in ([2000], [25] * 80):
            testset, _ = workload.write(folder := fresh("scale"), lengths)
            words = ["--data_path", testset, "--endpoint", url, "--served_model", "bench", "--concurrency", "8"]
            figures.append(
                (
                    process("-m", "agenteval.run_eval", *words, "--output_dir", folder / "out", repeats=1)[1],
                    disk(folder / "out"),
                )
            )
    (memory, stored), (usual, usually_stored) = figures
    yield (
        "replaying 1 × 2,000 steps against 80 × 25: memory",
        f"{memory:.0f} and {usual:.0f} MB",
        memory / usual,
        "≤",
        2,
    )
    yield "… disk", f"{stored / 1e6:.1f} and {usually_stored / 1e6:.1f} MB", stored / usually_stored, "≤", 2


def logs():
    figures = []
    for sessions in (24, 240):
        steps = workload.write_logs(folder := fresh("logs"), sessions)
        code = f"import agenteval as ae, collections as c; read = ae.Dataset({str(folder)!r}).read(c.Counter())"
        figures.append((*process("-c", f"{code}; assert sum(len(t.chosen()) for t in read) == {steps}"), disk(folder)))
    (small, _, _), (large, most, size) = figures
    yield (
        f"merging {size / 1e6:.0f} MB of logs, against a tenth",
        f"{large:.1f} and {small:.1f} s",
        large / small,
        "≤",
        11,
    )
    yield "… its peak memory, in MB", "", most, "≤", 500


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def copy():
    folder = fresh("copy")
    for number in range(10_000):
        (path := folder / f"repo/package{number % 200}/module{number}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text("value = 1\n" * 400)
    os.environ["AGENTEVAL_CACHE"] = str(folder / "cache")
    [task], times = prepared([ae.Task("t", "Look.", repo=folder / "repo")], None, [], False, True), []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as target, ExitStack() as stack:
            plain = seconds(partial(subprocess.run, ["cp", "-r", folder / "repo", target], check=True))
            times.append((seconds(lambda: stack.enter_context(Workspace(task))), plain))
    ours, plain = map(statistics.median, zip(*times, strict=True))
    yield "an attempt's copy of 10,000 files, against `cp -r`", f"{ours:.2f} and {plain:.2f} s", ours / plain, "≤", 2


def compare():
    folder = fresh("compare")
    for number in range(20):
        testset, predictions = workload.write(folder, [25] * 400, candidate=number, result_lines=1)
        ae.evaluate(testset, ae.Predictions(predictions), folder / f"out{number}", name=f"run-{number}")
    runs = []
    loading = seconds(
        lambda: [runs.append(run) or run.steps for n in range(20) for run in load_runs(folder / f"out{n}")]
    )
    comparing = seconds(lambda: ae.compare(runs))
    yield (
        "comparing 20 runs of 10,000 steps, against loading them",
        f"{comparing:.1f} and {loading:.1f} s",
        comparing / loading,
        "≤",
        5,
    )


def full_folder():
    folder, times = fresh("full"), []
    for number in range(100):
        testset, predictions = workload.write(folder, [37] * 11, candidate=number)
        words = ["--data_path", testset, "--predictions", predictions, "--output_dir", folder / "out", "--name", number]
        started = time.process_time()
        with redirect_stdout(None):
            command_line(["run", *map(str, words)])
        times.append(time.process_time() - started)
    yield (
        "CPU of a folder's 100th run, against its 10th",
        f"{times[99]:.2f} and {times[9]:.2f} s",
        times[99] / times[9],
        "≤",
        2,
    )


def explorer():
    folder, opened, explore = graded("command", [25] * 2000, 1)[0], [], ae.explore
    yield (
        "opening the explorer on 50,000 steps, in s",
        "",
        seconds(lambda: opened.append(explore(folder / "out"))),
        "≤",
        2,
    )
    moves = [seconds(lambda: opened[0]._browser.go(7)) for _ in range(200)]
    yield (
        "… a move, in ms",
        f"the slowest of 200: {1000 * max(moves):.0f} ms",
        1000 * statistics.median(moves),
        "≤",
        100,
    )


def in_the_browser():
    sys.path.insert(0, str(workload.ROOT / "tests"))
    from browser import chromium, jupyterlab

    folder = graded("browser", [25] * 200, 1)[0]
    move = """() => new Promise(done => {
      const page = document.querySelector(".ae-page"), started = performance.now();
      const painted = () => requestAnimationFrame(() => done(performance.now() - started));
      new MutationObserver((_, self) => (self.disconnect(), painted())).observe(page, {childList: true, subtree: true});
      page.dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowRight", bubbles: true}));
    })"""
    with jupyterlab(folder) as start, chromium() as page:
        start(page, "moves.ipynb", "import agenteval as ae\nae.explore('out')")
        page.get_by_text("↑ ↓ cause").wait_for(timeout=60_000)
        time.sleep(2)
        moves = [page.evaluate(move) for _ in range(50)]
    yield (
        "… from a key to the next frame in JupyterLab, in ms",
        f"the slowest of 50: {max(moves):.0f} ms",
        statistics.median(moves),
        "≤",
        100,
    )


def imports():
    openai, ours = (process("-c", f"import {name}", repeats=5)[0] for name in ("openai", "agenteval"))
    helping = process("-m", "agenteval.run_eval", "--help", repeats=5)[0]
    yield "`import agenteval`, against `import openai`", f"{ours:.2f} and {openai:.2f} s", ours / openai, "≤", 1
    yield "`--help`, against the same", f"{helping:.2f} s", helping / openai, "≤", 1


def main():
    parts = [
        scoring,
        reward,
        client,
        busy,
        command,
        scale,
        logs,
        copy,
        compare,
        full_folder,
        explorer,
        in_the_browser,
        imports,
        cache,
        likelihood,
        sweep,
    ]
    print("| work | measured | result | target | met |\n| --- | --- | --- | --- | --- |")
    for part in (part for part in parts if part.__name__ in sys.argv[1:] or not sys.argv[1:]):
        for work, measured, result, sign, target in part():
            met = "yes" if (result >= target if sign == "≥" else result <= target) else "**no**"
            print(f"| {work} | {measured} | {result:,.{2 * (result < 100)}f} | {sign} {target:,} | {met} |", flush=True)


if __name__ == "__main__":
    main()
