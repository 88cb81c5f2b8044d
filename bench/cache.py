"""Prompt tokens that a real vLLM computes in a replay, with a prefix cache smaller than the test set."""

import asyncio
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import workload
from openai import AsyncOpenAI

import agenteval as ae
from agenteval.resources import CONFIGS

CACHE_TOKENS, IN_FLIGHT, TOOLS = 4096, 4, [workload.TOOLS[2]]


async def shuffled(endpoint, histories):
    computed = []

    async def worker(api):
        while histories:
            answer = await api.chat.completions.create(
                model=endpoint.model, messages=histories.pop(), tools=TOOLS, max_tokens=4, temperature=0
            )
            details = answer.usage.prompt_tokens_details
            computed.append(answer.usage.prompt_tokens - (details.cached_tokens if details else 0))

    random.Random(0).shuffle(histories)
    async with AsyncOpenAI(base_url=endpoint.url, api_key=endpoint.key, timeout=3000) as api:
        await asyncio.gather(*(worker(api) for _ in range(IN_FLIGHT)))
    return sum(computed)


def cache():
    if not shutil.which("vllm"):
        return print("The prefix cache is not measured: there is no vllm on the PATH.", file=sys.stderr)
    small = f"--enforce-eager --dtype float32 --block-size 32 --num-gpu-blocks-override {CACHE_TOKENS // 32}"
    settings = {"chat_template": CONFIGS / "chatml-tools.jinja", "output_length": 4, "max_model_len": CACHE_TOKENS - 64}
    model = ae.Checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct", vllm_args=small, **settings)
    with tempfile.TemporaryDirectory() as scratch:
        testset, _ = workload.write(folder := Path(scratch), [8] * 6, result_lines=5)
        data = [row | {"tools": TOOLS} for row in workload.read(testset)]
        with ae.serve(model, folder / "vllm.log") as server:
            started = time.perf_counter()
            steps = ae.evaluate(data, server, folder, concurrency=IN_FLIGHT, on_overflow="skip").steps
            ours = time.perf_counter() - started
        with model.serve(folder / "vllm.log") as endpoint:
            started = time.perf_counter()
            mixed = asyncio.run(shuffled(endpoint, list(workload.requests(folder))))
            theirs = time.perf_counter() - started
    assert (steps.status == "scored").all()
    computed = (steps.prompt_tokens - steps.cached_tokens.fillna(0)).sum()
    once = steps.groupby("trajectory_id").prompt_tokens.max().sum()
    measured = f"{computed:,} and {once:,} tokens, in {ours:.0f} s; shuffled, {mixed:,} tokens in {theirs:.0f} s"
    yield (
        f"prompt tokens computed with a cache of {CACHE_TOKENS:,}, against each part once",
        measured,
        computed / once,
        "≤",
        1.2,
    )
