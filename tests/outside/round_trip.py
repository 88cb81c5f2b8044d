"""Renders each history as vLLM would, writes the next step as the template does, and reads it with vLLM's parsers.

There are no weights, and the tokenizer is SmolLM2's with each template's own marks added as tokens.
"""

import json
import os
import re
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from transformers import AutoTokenizer
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser.parser_manager import ParserManager
from vllm.renderers.chat_utils import _postprocess_messages

END = (
    r"\s*(<\|im_end\|>|<\|eot_id\|>|<｜end▁of▁sentence｜>|\[e~\[|<turn\|>|<\|tool_response>|<seed:eos>|<\|call\|>)\s*$"
)
MARK = r"</?[\w:|｜▁]+>|<\|\"\|>|\[/?[A-Z_]+\]"
given = json.loads(Path(sys.argv[1]).read_text())
tools = ChatCompletionRequest(messages=[], tools=given["tools"], tool_choice="auto")


def run(family):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.add_tokens(sorted({*re.findall(MARK, family["template"]), "<think>", "</think>"}))
    tokenizer.get_vocab = cache(tokenizer.get_vocab)  # Each parser asks for it, and it is slow.
    definitions = [tool.model_dump() for tool in tools.tools]

    def render(messages, opening):
        _postprocess_messages(messages := json.loads(f"[{','.join(messages)}]"))
        settings = {"chat_template": family["template"], "add_generation_prompt": opening, "tokenize": False}
        return tokenizer.apply_chat_template(messages, definitions, **settings)

    if family["parsers"]:
        config = SimpleNamespace(
            hf_config=SimpleNamespace(model_type=""), hf_text_config=SimpleNamespace(model_type=""), hf_overrides={}
        )
        parser = ParserManager.get_parser(*family["parsers"], enable_auto_tools=True)

    def read(text, request):
        reasoning, content, calls = parser(tokenizer, tools.tools, model_config=config).parse(
            text, request, enable_auto_tools=True
        )
        calls = [
            {"id": "c", "type": "function", "function": {"name": c.name, "arguments": c.arguments}} for c in calls or ()
        ]
        return {"reasoning": reasoning, "content": content, "tool_calls": calls}

    request = [json.dumps({"role": "user", "content": "Go."})]
    opening, got = render(request, True), {"errors": [], "replies": []}
    for history in family["histories"]:
        try:
            text = render([given["messages"][number] for number in history], True)
            got["nulls"] = re.findall(r'description\W+(?:None|null)|:\s+"""\s+None\b', text)
        except Exception as error:
            got["errors"].append(str(error))
    for step in family["steps"] if family["parsers"] else ():
        whole = render([*request, json.dumps(step)], False)
        shared = len(re.sub(r"<[^>]*$", "", os.path.commonprefix([whole, opening])))  # noqa: RUF071
        text = re.sub(END, "", whole[shared:])
        text = text if step.get("reasoning") else re.sub(r"^<think>\n\n</think>\n\n", "", text)  # A fine-tune skips it.
        got["replies"].append(read(text, tools))
    if family["parsers"]:
        got["drafted"] = [
            read(given["drafted"], tools.model_copy(update={"tool_choice": one})) for one in ("auto", "none")
        ]
    return got


Path(sys.argv[2]).write_text(json.dumps({name: run(family) for name, family in given["families"].items()}))
