"""The likelihood of each step by a plain transformers forward pass of its own, with no code of ours."""

import json
import math
import re
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

given = json.loads(Path(sys.argv[1]).read_text())
tokenizer = AutoTokenizer.from_pretrained(given["model"])
model = AutoModelForCausalLM.from_pretrained(given["model"], dtype=torch.float32)
messages, results = given["messages"], []
for place, message in enumerate(messages):
    functions = [call["function"] for call in message.get("tool_calls", [])]
    if not functions:
        continue
    for function in functions:
        function["arguments"] = json.loads(function["arguments"])
    text = tokenizer.apply_chat_template(
        messages[: place + 1], given["tools"], chat_template=given["template"], tokenize=False
    )
    turn = text.rindex("<|im_start|>assistant")
    values = re.compile(r'": (?:"((?:[^"\\]|\\.)*)"|(\d+|true))').finditer(text, turn)
    spans = [found.span(found.lastindex) for found in values]
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    scored = [
        n for n, (a, b) in enumerate(encoded.offset_mapping) if any(a < end and start < b for start, end in spans)
    ]
    with torch.no_grad():
        logprobs = model(torch.tensor([encoded.input_ids])).logits[0].log_softmax(-1)
    hits = [int(logprobs[n - 1].argmax()) == encoded.input_ids[n] for n in scored]
    bits = -sum(float(logprobs[n - 1, encoded.input_ids[n]]) for n in scored) / math.log(2)
    size = sum(len(str(value).encode()) for one in functions for value in (one["name"], *one["arguments"].values()))
    results.append([sum(hits) / len(hits), bits / size])
Path(sys.argv[2]).write_text(json.dumps(results))
