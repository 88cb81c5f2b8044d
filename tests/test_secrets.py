"""Secrets reach no file and no server. All are made at run time, so that none stands in the repository."""

import base64
import json
import random
import string
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import DEMO, call, save, tool, verdict

import agenteval as ae
from agenteval.inference.scripted import ScriptedServer
from agenteval.records import step_keys
from agenteval.redaction import placeholder


def noise(size, seed=0):
    return "".join(random.Random(f"{size} {seed}").choices(string.ascii_letters + string.digits, k=size))


TOKEN, PASSWORD = "ghp_" + noise(36), noise(12)
TOOLS = [
    tool("Read", ["file_path"]),
    tool("Bash", ["command"]),
    tool("Edit", ["file_path", "old_string", "new_string"]),
]


def url(password):
    return f"postgres://app:{password}@db.internal/shop"


ENV = f"GITHUB={TOKEN}\nDATABASE={url(PASSWORD)}\n"
STEPS = [
    call("Read", file_path="/app/.env"),
    call("Edit", file_path="/app/.env", old_string=f"GITHUB={TOKEN}\n", new_string="GITHUB=\n"),
    call("Bash", command=f'login "{PASSWORD}"'),
]


def log(steps=STEPS, shown=ENV, **more):
    messages = [{"role": "user", "content": "Fix the settings."}]
    for number, step in enumerate(steps):
        messages.append({"role": "assistant", "tool_calls": [step | {"id": f"c{number}"}]})
        messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": "ok" if number else shown})
    return {"id": "t", "tools": TOOLS, "messages": messages, **more}


def predictions(steps=STEPS):
    rows = [{"trajectory_id": "t", "step": n, "message": {"tool_calls": [one]}} for n, one in enumerate(steps)]
    return ae.Predictions(rows)


def leaks(path, secrets=(TOKEN, PASSWORD)):
    files = [one for one in (Path(path), *Path(path).rglob("*")) if one.is_file()]
    assert files
    return [one.name for one in files if any(secret.encode() in one.read_bytes() for secret in secrets)]


def shown_as(text, **settings):
    return ae.load_trajectories([log(STEPS[:1], text)], **settings)[0].messages[2].content


def test_a_run_stores_no_secret_and_scores_the_same():
    kept = ae.evaluate([log()], predictions(), "kept", keep_secrets=True)
    run = ae.evaluate([log()], predictions(), "out")
    assert leaks("kept") and not leaks("out")
    assert run["tool_call_exact_match_rate"] == 1 and run["mistake_rate"] == 0
    assert run["action_score"] == kept["action_score"]
    counts = {one.values["detail"]: one.count for one in run.stored.manifest.notes if one.code == "redacted"}
    assert counts == {"github-pat": 1, "generic-credential-uri": 1}


def test_a_candidate_sees_no_secret_and_its_own_is_not_stored():
    own = "ghp_" + noise(36, 1)
    with ScriptedServer(lambda request: f"Use {own}") as server:
        ae.evaluate([log()], ae.Endpoint("model", server.url), "out")
    assert placeholder(TOKEN) in str(server.requests) and PASSWORD not in str(server.requests)
    assert not leaks("out", (own, TOKEN, PASSWORD))


@pytest.mark.parametrize("flags", [[], ["--to", "trl"]])
def test_convert_writes_no_secret_and_counts_them(cli, flags):
    data = save(Path("log.jsonl"), [log()])
    done = cli("convert", data, "--output", "clean.jsonl", *flags)
    assert done.status == 0 and not leaks("clean.jsonl")
    assert "github-pat" in done.out and TOKEN not in done.out + done.err
    assert cli("convert", data, "--output", "kept.jsonl", "--keep_secrets", *flags).status == 0
    assert leaks("kept.jsonl")


def test_steps_without_secrets_keep_their_keys_and_redaction_is_done_once():
    [clean], [kept] = ae.load_trajectories([log()]), ae.load_trajectories([log()], keep_secrets=True)
    assert [a == b for a, b in zip(step_keys(clean), step_keys(kept), strict=True)] == [True, False, False]
    assert ae.load_trajectories([clean]) == [clean]
    assert ae.load_trajectories(DEMO) == ae.load_trajectories(DEMO, keep_secrets=True)


def test_a_placeholder_is_fixed_and_cannot_confirm_a_guessed_password():
    assert placeholder("hunter2") == "REDACTED_8a"
    assert len(placeholder(PASSWORD)) == len("REDACTED_") + 2
    assert len(placeholder(TOKEN)) == len("REDACTED_") + 8


@pytest.mark.parametrize(
    "template",
    ["DB_PASSWORD={}", 'api_key = "{}"', '{{"client_secret": "{}"}}', "Authorization: Bearer {}", url("{}")],
)
def test_a_secret_is_known_by_its_context(template):
    secret = noise(28) + "7x7"
    assert shown_as(template.format(secret)) == template.format(placeholder(secret))


@pytest.mark.parametrize(
    "text", [url("${PASSWORD}"), url("{password}"), "token = next_token_from_stream", "secret = base64_encoded_value"]
)
def test_code_is_left_alone(text):
    assert shown_as(text) == text


def test_an_ordinary_word_is_replaced_only_as_a_password():
    assert shown_as(url("postgres") + " runs postgres") == url(placeholder("postgres")) + " runs postgres"


def test_escaped_and_encoded_secrets_are_replaced():
    password = f"{noise(6)}&{noise(7)}"
    arguments = json.dumps({"command": f"login {password}"}).replace("&", "\\u0026")
    encoded = base64.b64encode(TOKEN.encode()).decode()
    [clean] = ae.load_trajectories([log([STEPS[0], call("Bash", arguments)], f"{url(password)}\n{encoded}")])
    assert clean.messages[3].calls[0].arguments == {"command": f"login {placeholder(password)}"}
    assert encoded not in clean.messages[2].content


def test_a_private_key_keeps_its_lines_so_that_an_edit_matches():
    body = [noise(64, seed) for seed in range(4)] + [noise(18) + "=="]
    key = ["-----BEGIN RSA " + "PRIVATE KEY-----", *body, "-----END RSA " + "PRIVATE KEY-----"]
    read = "\n".join(f"{number:6}\t{line}" for number, line in enumerate(key, 1))
    edit = call("Edit", file_path="/app/.env", old_string="\n".join(key[:3]), new_string="")
    [clean] = ae.load_trajectories([log([STEPS[0], edit], read)])
    shown = clean.messages[2].content
    assert not any(line in shown for line in body)
    assert clean.messages[3].calls[0].arguments["old_string"].split("\n") == [
        line.partition("\t")[2] for line in shown.split("\n")[:3]
    ]


def test_anonymize_replaces_people():
    text = "/home/alice/shop C:\\Users\\alice alice@shop.io: alice, not malice. /home/ubuntu git@github.com"
    clean = shown_as(text, anonymize=True)
    assert clean.count("alice") == 1 and "malice" in clean and "shop.io" not in clean
    assert clean.endswith("/home/ubuntu git@github.com")
    assert shown_as(text) == text and shown_as(clean, anonymize=True) == clean


@pytest.mark.parametrize("keep_secrets", [False, True])
def test_a_failed_requests_credentials_are_never_stored(keep_secrets):
    row = log(kwargs={"api_key": "plain-one", "temperature": 1}, headers={"Authorization": "Bearer plain-two"})
    ae.evaluate([row | {"response": None}], ae.Recorded(), "out", keep_secrets=keep_secrets)
    assert not leaks("out", ("plain-one", "plain-two"))


def test_a_run_that_was_stored_with_secrets_keeps_its_replies():
    with ScriptedServer(lambda request: f"It is {PASSWORD}.") as server:
        ae.evaluate([log()], ae.Endpoint("model", server.url), "out", keep_secrets=True)
        run = ae.evaluate([log()], ae.Endpoint("model", server.url), "out")
    assert len(server.requests) == 3 and list(run.steps["status"]) == ["scored"] * 3
    assert not leaks(run.stored.testset.path)


def test_what_leaves_a_run_that_was_stored_with_secrets_is_redacted(cli):
    from agenteval.analysis.selection import export_steps

    wrong = [call("Nothing", command=PASSWORD)] * 3
    run = ae.evaluate([log()], predictions(wrong), "out", keep_secrets=True)
    assert len(ae.mine(run, "mined.jsonl", "dpo")) == 3 and not leaks("mined.jsonl")
    assert cli("mine", "--output_dir", "out", "--output", "kept.jsonl", "--keep_secrets").status == 0
    assert leaks("kept.jsonl")
    export_steps(run, run.scores.steps, Path("steps.jsonl"))
    assert not leaks("steps.jsonl")
    with ScriptedServer(lambda request: verdict(4)) as server:
        ae.evaluate(output_dir="out", eval_type="llm_msg,llm_req", judge=ae.Endpoint("judge", server.url))
    sent = str(server.requests)
    assert len(server.requests) == 4 and TOKEN not in sent and PASSWORD not in sent


def test_an_attempt_is_checked_as_it_was_and_stored_redacted():
    task = ae.Task("t", "Show the settings.", code_check=lambda attempt: TOKEN in attempt.output)
    run = ae.run_task_eval([task], lambda task: ENV, output_dir="out")
    assert run["code_pass_rate"] == 1 and not leaks("out")


def test_a_harbor_job_is_stored_redacted():
    steps = [{"step_id": 1, "source": "user", "message": "Go."}, {"step_id": 2, "source": "agent", "message": ENV}]
    files = {
        "config.json": {},
        "agent/trajectory.json": {"schema_version": "ATIF-v1.2", "session_id": "s", "agent": {}, "steps": steps},
        "verifier/test-stdout.txt": f"wrong: {PASSWORD}",
        "result.json": {
            "task": {"name": "one"},
            "task_name": "one",
            "task_checksum": "1",
            "agent_info": {"name": "agent"},
            "verifier_result": {"rewards": {"reward": 0}},
        },
    }
    for name, content in files.items():
        Path("job/one", name).parent.mkdir(parents=True, exist_ok=True)
        Path("job/one", name).write_text(json.dumps(content))
    run = ae.load_harbor_job("job", "out")
    assert placeholder(TOKEN) in run.attempts.output[0] and not leaks("out")


def test_wandb_does_not_record_the_command_line(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    flags = ["--data_path", save(Path("log.jsonl"), [log()]), "--recorded", "--output_dir", "out"]
    command = [sys.executable, "-m", "agenteval.run_eval", *flags, "--report_to", "wandb", "--api_key", PASSWORD]
    subprocess.run(command, check=True, capture_output=True)
    assert list(Path("wandb").glob("offline-*/*.wandb")) and not leaks("wandb")


@pytest.mark.parametrize(
    "form",
    [
        "DATABASE_URL=postgresql+psycopg2://app:{}@db.corp.io:5432/prod",
        "DB_PASS={}",
        "DB_PASSWORD=X#{}$v!",
        "SECRET_KEY = 'django-k#3({})'",
        "mysql -u root -p{} shop",
        "cli --token {}",
    ],
)
def test_a_password_is_known_by_its_place(form):
    value = "".join(("wQ7", "rTz", "k4L", "pXa", "n9B", "dHs"))
    messages = [{"role": "user", "content": form.format(value)}, {"role": "assistant", "content": "Noted."}]
    [trajectory] = ae.load_trajectories([{"messages": messages}])
    assert value not in trajectory.messages[0].content and "REDACTED" in trajectory.messages[0].content
