"""Answers vLLM's /tokenize and prompt_logprobs for a model whose tokens are pairs of bytes."""

import json
import math
import random
from functools import cache
from pathlib import Path

from jinja2.exceptions import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

CHATML = (Path(__file__).parents[1] / "agenteval/configs/chatml-tools.jinja").read_text()


def refuse(text):
    raise TemplateError(text)


@cache
def compiled(template):
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment.from_string(template, {"raise_exception": refuse})


class ToyModel:
    """A token whose own random number is under `skill` is the first choice, at 1/2. Any other has 1/256."""

    def __init__(self, skill=0.5, template=CHATML, context=100_000, width=2):
        self.skill, self.template, self.context, self.width, self.prompts = skill, template, context, width, []

    def tokenize(self, request):
        for call in (call for message in request.get("messages", ()) for call in message.get("tool_calls", ())):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        text = (request.get("prompt") or compiled(self.template).render(request)).encode()
        pieces = [text[at : at + self.width] for at in range(0, len(text), self.width)]
        plain = [byte for byte in range(256) if 32 < byte < 127 or (byte > 160 and byte != 173)]
        letters = {byte: chr(256 + n) for n, byte in enumerate(byte for byte in range(256) if byte not in plain)}
        strings = ["".join(letters.get(byte, chr(byte)) for byte in piece) for piece in pieces]
        return {"tokens": list(map(int.from_bytes, pieces)), "token_strs": strings, "max_model_len": self.context}

    def chance(self, token):
        knows = random.Random(token).random() < self.skill
        return {str(token): {"logprob": math.log(1 / 2 if knows else 1 / 256), "rank": 1 if knows else 7}}

    def __call__(self, request):
        if "prompt_logprobs" not in request:
            try:
                return 200, self.tokenize(request)
            except TemplateError as error:
                return 400, {"error": {"message": str(error)}}
        if len(ids := request["prompt"]) >= self.context:
            return 400, {"error": {"message": f"This model's maximum context length is {self.context} tokens."}}
        self.prompts.append(ids)
        known = {token: self.chance(token) for token in set(ids)}
        return 200, {"choices": [{"prompt_logprobs": [None, *map(known.get, ids[1:])]}]}
