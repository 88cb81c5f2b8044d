"""One timed job of agenteval, a peer or a floor, run in its own environment. Prints its CPU seconds.

Usage: contestants.py JOB FOLDER [URL]. Imports, and reading the workload, are not timed.
"""

import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path

import workload

IN_FLIGHT = 64


def cpu(work, repeats=1, prepare=lambda: None):
    times = []
    for _ in range(repeats):
        given, started = prepare(), time.process_time()
        work(given)
        times.append(time.process_time() - started)
    return min(times)


def calls_of(message):
    return [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in message.get("tool_calls", ())]


def score_agenteval(folder):
    from agenteval import Equivalence, load_trajectories
    from agenteval.evaluator.actions.meanings import Meanings
    from agenteval.evaluator.actions.repo_state import RepoState
    from agenteval.evaluator.rule_check import grade_step
    from agenteval.formats.messages import read_reply
    from agenteval.formats.validity import check_calls, toolbox
    from agenteval.records import Reply

    trajectories, rules, meanings = load_trajectories(folder / "testset.jsonl"), Equivalence(), Meanings()

    def work(pairs):
        for trajectory in trajectories:
            tools, state = toolbox(trajectory.tools), RepoState(trajectory, meanings)
            for number, place in enumerate(trajectory.positions()):
                reply = Reply(trajectory.id, number, "", "", message=read_reply(next(pairs)[0], None))
                state.position = place
                grade_step(state, reply, check_calls(reply.message, False, tools), tools, rules)

    return cpu(work, 5, lambda: iter(list(workload.pairs(folder))))


def score_ragas(folder):
    from ragas.messages import AIMessage, HumanMessage, ToolCall
    from ragas.metrics.collections import ToolCallAccuracy

    metric = ToolCallAccuracy(strict_order=False)

    async def work(pairs):
        for pair in pairs:
            mine, theirs = ([ToolCall(name=name, args=args) for name, args in calls_of(side)] for side in pair)
            await metric.ascore([HumanMessage(content="Go."), AIMessage(content="", tool_calls=mine)], theirs)

    return cpu(lambda pairs: asyncio.run(work(pairs)), 5, lambda: list(workload.pairs(folder)))


def score_agentevals(folder):
    from agentevals.trajectory.match import create_trajectory_match_evaluator

    match = create_trajectory_match_evaluator(trajectory_match_mode="unordered")

    def work(pairs):
        for mine, theirs in pairs:
            match(outputs=[mine], reference_outputs=[theirs])

    return cpu(work, 5, lambda: list(workload.pairs(folder)))


def ask_agenteval(folder, url):
    from agenteval import Endpoint
    from agenteval.spec import RunSpec
    from agenteval.workflows.evaluate import replay_job
    from agenteval.workflows.pipeline import collect, plan_run

    def work(job):
        with job.folder.locked():
            collect(job, *plan_run(job, job.folder.root))

    with tempfile.TemporaryDirectory() as root:
        model, spec = Endpoint("bench", url), RunSpec(concurrency=IN_FLIGHT, overwrite=True)
        return cpu(work, 3, lambda: replay_job(folder / "testset.jsonl", model, Path(root), spec))


def ask_aiohttp(folder, url):
    import aiohttp
    from msgspec.json import decode, encode

    async def work(histories):
        async def worker():
            for messages in histories:
                body = encode({"model": "bench", "messages": messages, "tools": workload.TOOLS})
                async with session.post(f"{url}/chat/completions", data=body) as response:
                    decode(await response.read())

        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(worker() for _ in range(IN_FLIGHT)))

    return cpu(lambda histories: asyncio.run(work(histories)), 3, lambda: iter(list(workload.requests(folder))))


def ask_inspect(folder, url):
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.model import get_model, messages_from_openai
    from inspect_ai.solver import solver
    from inspect_ai.tool import ToolInfo

    # Inspect refuses a parameter without a description.
    tools = [ToolInfo(**tool) for tool in workload.PRESET]
    for name, parameter in (item for tool in tools for item in tool.parameters.properties.items()):
        parameter.description = parameter.description or name

    @solver
    def one_reply():
        async def solve(state, _):
            state.output = await get_model().generate(state.messages, tools=tools)
            return state

        return solve

    def work(samples):
        with tempfile.TemporaryDirectory() as logs:
            model = {"model": "openai-api/bench/bench", "model_base_url": url, "model_args": {"api_key": "none"}}
            quiet = {"display": "none", "log_dir": logs, "log_samples": False, "log_realtime": False}
            [log] = inspect_ai.eval(
                inspect_ai.Task(samples, solver=one_reply()), max_connections=IN_FLIGHT, **model, **quiet
            )
        assert log.status == "success", log.error

    samples = [Sample(asyncio.run(messages_from_openai(history))) for history in workload.requests(folder)]
    work(samples[:2])
    return cpu(work, 1, lambda: samples)


def bare_json(folder):
    """The floor of the whole command: parse, compare, and write a line a step."""
    with (folder / "bare.jsonl").open("w") as results:
        for number, pair in enumerate(workload.pairs(folder)):
            mine, theirs = map(calls_of, pair)
            same = len(mine) == len(theirs) and all(mine.count(call) == theirs.count(call) for call in theirs)
            print(json.dumps({"step": number, "match": same}), file=results)
    return time.process_time()


if __name__ == "__main__":
    print(globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:]))
