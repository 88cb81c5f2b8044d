"""The likelihood beside a replay on a real vLLM: its time, and how soon each score tells SmolLM2-360M from 135M."""

import shutil
import sys
import tempfile
import time

import numpy as np

import agenteval as ae
from agenteval.resources import CONFIGS, DATA
from agenteval.stats.paired import paired_difference

SCORES = ["likelihood.call_token_accuracy", "likelihood.call_bits_per_byte", "action_score", "equivalent_match"]


def timed(size, folder, eval_type):
    """The seconds of a run on a server that has just started."""
    settings = {"chat_template": CONFIGS / "chatml-tools.jinja", "output_length": 128, "max_model_len": 4096}
    name = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    with ae.serve(
        ae.Checkpoint(name, vllm_args="--enforce-eager --dtype float32", **settings), f"{folder}/log"
    ) as server:
        started = time.perf_counter()
        ae.evaluate(DATA / "demo/testset.jsonl", server, folder, name=size, eval_type=eval_type)
        return time.perf_counter() - started


def trajectories_needed(small, large, column):
    """The fewest trajectories with which the larger model is significantly better in 80% of 200 random draws."""
    names, seeded, sign = small.trajectory_id.unique(), np.random.default_rng(0), -1 if "bits" in column else 1
    a, b = (sign * one[column].to_numpy(float, na_value=np.nan) for one in (small, large))
    for count in range(2, len(names) + 1):
        draws = (small.trajectory_id.isin(seeded.choice(names, count, replace=False)) for _ in range(200))
        found = (paired_difference(a[rows], b[rows], small.trajectory_id[rows]) for rows in draws)
        if sum((one.low or 0) > 0 for one in found) >= 160:
            return count
    return f"more than {len(names)}"


def likelihood():
    if not shutil.which("vllm"):
        return print("The likelihood is not measured: there is no vllm on the PATH.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        forcing, replay = timed("135M", folder, "likelihood"), timed("135M", folder, "rule_check")
        timed("360M", folder, "likelihood,rule_check")
        small, large = (ae.load_run(folder, size) for size in ("135M", "360M"))
        for score in SCORES:
            needed = trajectories_needed(small.steps, large.steps, score)
            print(f"{score}: {small[score]:.3f} and {large[score]:.3f}; {needed} trajectories", file=sys.stderr)
        computed, once = (
            small["likelihood"]["prompt_tokens"],
            small.steps.groupby("trajectory_id").prompt_tokens.max().sum(),
        )
    yield (
        "a likelihood against a replay, each on a cold cache",
        f"{forcing:.0f} and {replay:.0f} s",
        forcing / replay,
        "≤",
        1,
    )
    yield (
        "… its prompt tokens, against each trajectory once",
        f"{computed:,} and {once:,} tokens",
        computed / once,
        "≤",
        1.1,
    )
