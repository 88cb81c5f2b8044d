"""A loopback server that answers every chat request alike after a delay, and measures how busy it was kept.

Usage: server.py PORT DELAY. GET /stats gives the figures since the last such call.
"""

import asyncio
import sys
import time

from aiohttp import web

CALL = {"id": "c", "type": "function", "function": {"name": "Read", "arguments": '{"file_path": "a.py"}'}}
CHOICE = {"index": 0, "finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [CALL]}}
ANSWER = {"id": "x", "object": "chat.completion", "created": 0, "model": "bench", "choices": [CHOICE]}
served = []


async def chat(request):
    started, size = time.perf_counter(), len(await request.read())
    await asyncio.sleep(float(sys.argv[2]))
    served.append((started, time.perf_counter(), size))
    usage = {"prompt_tokens": size // 4, "completion_tokens": 20}  # A fixed count would look like cut histories.
    return web.json_response(ANSWER | {"usage": usage | {"total_tokens": sum(usage.values())}})


async def stats(_):
    starts, ends, sizes = zip(*served or [(0, 1, 0)], strict=True)
    served.clear()
    busy = (sum(ends) - sum(starts)) / (max(ends) - min(starts))
    return web.json_response({"requests": len(sizes), "in_flight": busy, "kb": sum(sizes) / len(sizes) / 1000})


app = web.Application(client_max_size=2**28)
app.add_routes([web.post("/v1/chat/completions", chat), web.get("/stats", stats)])
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None)
