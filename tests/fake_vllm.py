"""Stands in for `vllm serve`: starts a worker, records its start, and answers with a Read call.

Files in the model's folder steer it: `crash` (exit at start), `hang` (never listen), `slow` (seconds a reply),
`die_after` (exit after that many replies), `reply` (the path to read), `answer` (words instead),
`skill` (for a likelihood), `prompt_tokens` (the count that it reports) and `fails` (a pattern of last messages that
get a server error). `reload` makes reloads go wrong: `missing` (no such route),
`nothing`, `stale_head` (half of the weights stay) or `cache_held`. A text's log probabilities depend on `skill` alone.
"""

import json
import os
import re
import socketserver
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from toy_model import ToyModel

records, arguments = Path(sys.argv[1]), sys.argv[2:]
model, adapters, answered = Path(arguments[1]), {}, []
ignores_sigterm = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)"
worker = subprocess.Popen([sys.executable, "-c", ignores_sigterm])
with (records / "starts.jsonl").open("a") as starts:
    environment = {key: value for key, value in os.environ.items() if key.startswith(("VLLM", "CONDA", "CUDA", "RANK"))}
    print(json.dumps({"arguments": arguments, "env": environment, "pids": [os.getpid(), worker.pid]}), file=starts)
print("non-default args:", arguments, flush=True)


def setting(folder, name, default):
    return (folder / name).read_text() if (folder / name).exists() else default


skills, cached, started_fault = [float(setting(model, "skill", 0.5))] * 2, None, setting(model, "reload", "")


class Handler(BaseHTTPRequestHandler):
    def send(self, status, body):
        if self.headers["Authorization"] != f"Bearer {os.environ['VLLM_API_KEY']}":
            status, body = 401, {"error": "Unauthorized"}
        self.send_response(status)
        self.send_header("Content-Length", str(len(text := json.dumps(body).encode())))
        self.end_headers()
        self.wfile.write(text)

    def do_GET(self):
        self.send(200, {"data": []})

    def develop(self, request):
        global model, cached
        fault = setting(model, "reload", started_fault)
        if os.environ.get("VLLM_SERVER_DEV_MODE") != "1" or fault == "missing":
            return 404, {"detail": "Not Found"}
        if self.path.startswith("/reset_prefix_cache"):
            cached = cached if fault == "cache_held" else None
            return 200, {"success": cached is None}
        if ((folder := Path(request["kwargs"]["weights_path"])) / "crash").exists():
            return 500, {"error": "The weights cannot be read."}
        if fault != "nothing":
            model, skills[0] = folder, float(setting(folder, "skill", 0.5))
        if fault not in ("nothing", "stale_head"):
            skills[1] = skills[0]
        return 200, {"results": [None]}

    def do_POST(self):
        global cached
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.startswith(("/collective_rpc", "/reset_prefix_cache")):
            return self.send(*self.develop(request))
        if "prompt_logprobs" in request and isinstance(request["prompt"], str):
            tokens = [{"1": {"logprob": -skill}} for skill in skills]
            return self.send(200, {"choices": [{"prompt_logprobs": [None, *tokens]}]})
        if "lora" in self.path:
            adapters[request["lora_name"]] = folder = Path(request.get("lora_path", model))
            return self.send(400 if (folder / "crash").exists() else 200, "adapter")
        if "chat" not in self.path:
            folder = adapters.get(request["model"], model)
            return self.send(*ToyModel(skill=float(setting(folder, "skill", 0.5)))(request))
        if len(answered) >= int(setting(model, "die_after", 10**9)):
            print("RuntimeError: the engine died", flush=True)
            os._exit(1)
        time.sleep(float(setting(model, "slow", 0)))
        answered.append(1)
        with (records / "ranks.jsonl").open("a") as ranks:
            print(json.dumps([request["messages"][0]["content"], self.headers["X-data-parallel-rank"]]), file=ranks)
        cached = cached or model  # Until the prefix cache is reset, replies are those of the earlier weights.
        folder = adapters.get(request["model"], cached)
        with (records / "requests.jsonl").open("a") as requests:
            print(json.dumps([folder.name, request["messages"][-1]["content"]]), file=requests)
        if (pattern := setting(folder, "fails", "")) and re.search(pattern, request["messages"][-1]["content"]):
            return self.send(500, {"error": {"message": "The engine is busy."}})
        function = {"name": "Read", "arguments": json.dumps({"path": setting(folder, "reply", "a")})}
        message = {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]}
        message = {"role": "assistant", "content": words} if (words := setting(folder, "answer", "")) else message
        body = {"choices": [{"message": message, "finish_reason": "tool_calls"}]}
        if counted := setting(folder, "prompt_tokens", ""):
            body["usage"] = {"prompt_tokens": int(counted), "completion_tokens": 10}
        self.send(200, body)

    def log_message(self, *_):
        pass


if (model / "crash").exists():
    sys.exit("torch.OutOfMemoryError: CUDA out of memory")
if (model / "hang").exists():
    time.sleep(600)
ThreadingHTTPServer.request_queue_size = 128
if "--uds" in arguments:
    socketserver.ThreadingUnixStreamServer.request_queue_size = 128
    socketserver.ThreadingUnixStreamServer(arguments[arguments.index("--uds") + 1], Handler).serve_forever()
address = arguments[arguments.index("--host") + 1], int(arguments[arguments.index("--port") + 1])
ThreadingHTTPServer(address, Handler).serve_forever()
