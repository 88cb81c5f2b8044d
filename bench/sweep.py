"""A sweep on a real vLLM against a start for each checkpoint. The checkpoints are SmolLM2-135M with noise added."""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import agenteval as ae
from agenteval.resources import CONFIGS, DATA

SETTINGS = {
    "chat_template": CONFIGS / "chatml-tools.jinja",
    "output_length": 16,
    "max_model_len": 800,
    "vllm_args": "--enforce-eager --dtype float32",
}
WORK = {"eval_type": "likelihood,rule_check", "concurrency": 1}


def write_checkpoints(training, count, tied):
    """Each bfloat16 weight moves by up to 3 in its last place. An untied model gets an `lm_head` of its own."""
    from huggingface_hub import snapshot_download

    source = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"]))
    stored = (source / "model.safetensors").read_bytes()
    length = int.from_bytes(stored[:8], "little")
    header, weights = json.loads(stored[8 : 8 + length]), stored[8 + length :]
    if not tied:
        embedding = header["model.embed_tokens.weight"]
        start, end = embedding["data_offsets"]
        header["lm_head.weight"] = embedding | {"data_offsets": [len(weights), len(weights) + end - start]}
        weights += weights[start:end]
    head = json.dumps(header).encode()
    head += b" " * (-len(head) % 8)
    config = json.loads((source / "config.json").read_text()) | {"tie_word_embeddings": tied}
    for step in range(1, count + 1):
        folder = training / f"checkpoint-{step}"
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"))
        (folder / "config.json").write_text(json.dumps(config))
        noise = np.random.default_rng(step).integers(0, 4, len(weights) // 2, dtype=np.uint16)
        with (folder / "model.safetensors").open("wb") as file:
            file.write(len(head).to_bytes(8, "little") + head)
            (np.frombuffer(weights, np.uint16) ^ noise).tofile(file)


def testset():
    return ae.Dataset(DATA / "demo/testset.jsonl", limit=1)


def results(runs):
    return [(run["likelihood.call_bits_per_byte"], run["action_score"]) for run in runs]


def against_restarts(count, tied):
    """The starts of a sweep, its seconds, those with a start for each checkpoint, and how many scores differ."""
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoints(training := Path(folder, "training"), count, tied)
        started = time.perf_counter()
        models = [ae.Checkpoint(path, **SETTINGS) for path in sorted(training.iterdir())]
        fresh = [ae.evaluate(testset(), model, f"{folder}/fresh", **WORK) for model in models]
        between = time.perf_counter()
        swept = ae.sweep(testset(), ae.Checkpoint(training, **SETTINGS), f"{folder}/swept", **WORK)
        seconds = time.perf_counter() - between
        starts = len(list(Path(folder, "swept/logs").glob("checkpoint-*.log")))
        differing = sum(a != b for a, b in zip(results(fresh), results(swept), strict=True))
    return starts, seconds, between - started, differing


def sweep():
    if not shutil.which("vllm"):
        return print("The sweep is not measured: there is no vllm on the PATH.", file=sys.stderr)
    starts, ours, restarts, differing = against_restarts(8, tied=False)
    yield (
        "a sweep of 8 checkpoints, against a start for each",
        f"{ours:.0f} and {restarts:.0f} s",
        ours / restarts,
        "≤",
        0.7,
    )
    yield "… its starts of vLLM", "", starts, "≤", 2
    yield "… checkpoints whose scores differ", "", differing, "≤", 0
    starts, _, _, differing = against_restarts(3, tied=True)
    yield "… the same, of 3 with tied embeddings", f"{starts} starts", differing, "≤", 0
