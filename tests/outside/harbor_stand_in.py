"""Writes a job as Harbor does, for an agent that sends one request for each task."""

import json
import os
import sys
from datetime import UTC, datetime
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import urlsplit

route, body, tries, failing_exit = json.loads(Path("agent.json").read_text())
Path("arguments.json").write_text(json.dumps(sys.argv))


def flag(name):
    return [sys.argv[index + 1] for index, word in enumerate(sys.argv) if word == name]


def error_of_request(task):
    connection = HTTPConnection(urlsplit(flag("--base-url")[0]).netloc)
    key = os.environ[flag("--api-key-name")[0]]
    connection.request("POST", f"/v1/{route}", json.dumps(body | {"task": task}), {"x-api-key": key})
    try:
        answer = connection.getresponse()
        text = answer.read().decode()
    except HTTPException as error:
        return repr(error)
    return text if answer.status != 200 else None


for task in sorted({"one", "two"} - set(flag("--exclude-task-name"))):
    folder = Path(*flag("--jobs-dir"), *flag("--job-name"), task)
    folder.mkdir(parents=True)
    started = datetime.now(UTC).isoformat()
    for _ in range(tries):
        if not (error := error_of_request(task)):
            break
    raised = {"exception_type": "NonZeroAgentExitCodeError", "exception_message": error}
    result = {
        "task_name": task,
        "task_checksum": task,
        "config": {"task": {"path": task}},
        "agent_info": {"name": flag("--agent")[0]},
        "agent_execution": {"started_at": started, "finished_at": datetime.now(UTC).isoformat()},
        "exception_info": raised if error and failing_exit else None,
        "verifier_result": {"rewards": {"reward": int(not error)}},
    }
    (folder / "config.json").write_text(json.dumps(result["config"]))
    (folder / "result.json").write_text(json.dumps(result))
