"""Whose fault is it? The errors and odd replies of real servers, as their source or their users' reports give them."""

import json
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import call, lines, save, says, trajectory, verdict

import agenteval as ae
from agenteval.inference.failures import complaint_in, kind_of
from agenteval.inference.scripted import Response, ScriptedServer, chat_response

READ = [call("Read", path="a")]
STEPS = [trajectory("t", *[READ] * 4)]


def error(message, **fields):
    return {"error": {"message": message, **fields}}


def routed(raw):
    return error("Provider returned error", code=400, metadata={"raw": json.dumps(raw)})


TOO_LONG = "This model's maximum context length is 4096 tokens. However, you requested 5000 tokens."
ERRORS = [
    (400, error(TOO_LONG, param="input_tokens"), "overflow"),
    (400, error("max_tokens=9000 cannot be greater than max_model_len=4096.", param="max_tokens"), "limit"),
    (404, error("The model `x` does not exist.", param="model"), "model"),
    (400, error('"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'), "tools_off"),
    (
        400,
        {"object": "error", "message": "The input (9 tokens) is longer than the model's context length (8 tokens)."},
        "overflow",
    ),
    (
        400,
        {"object": "error", "message": "max_completion_tokens is too large: 9.This model supports at most 8"},
        "limit",
    ),
    (400, error("request (9 tokens) exceeds the available context size", type="exceed_context_size_error"), "overflow"),
    (500, error("tools param requires --jinja flag"), "tools_off"),
    (500, error("The model produced output that does not match the expected peg-native format"), "unparsed_call"),
    (500, error("Failed to parse input at pos 0: <tool_call>the context length"), "unparsed_call"),
    (500, error("Failed to parse tool call arguments as JSON: [json.exception.parse_error.101]"), ""),
    (500, error("error parsing tool call: raw='{', err=unexpected end of JSON input"), "unparsed_call"),
    (500, error("XML syntax error on line 3: element <parameter> closed by </function>"), "unparsed_call"),
    (500, error("model runner has unexpectedly stopped"), ""),
    (400, error("registry/library/x:latest does not support tools"), "tools_off"),
    (404, error("model 'x' not found"), "model"),
    (400, error("Input tokens exceed the configured limit.", code="context_length_exceeded"), "overflow"),
    (
        400,
        error("Unsupported parameter: 'max_tokens'", param="max_tokens", code="unsupported_parameter"),
        "other_limit_name",
    ),
    (400, error("Unsupported value: 'temperature' does not support 0.", param="temperature"), "temperature"),
    (400, error("Invalid parameter: 'response_format' of type 'json_schema' is not supported"), "response_format"),
    (400, error("Could not finish the message because max_tokens or model output limit was reached."), "cut_off"),
    (429, error("You exceeded your current quota.", code="insufficient_quota"), "credit"),
    (400, error("Your credit balance is too low to access the Anthropic API."), "credit"),
    (400, error("prompt is too long: 9 tokens > 8 maximum"), "overflow"),
    (400, error("input length and `max_tokens` exceed context limit: 7 + 2 > 8"), "overflow"),
    (400, error("`temperature` is deprecated for this model."), "temperature"),
    (429, error("This request would exceed the rate limit. Reduce the prompt length or max_tokens."), ""),
    (400, routed(error("prompt is too long: 9 tokens > 8 maximum")), "overflow"),
    (400, error("x/y is not a valid model ID"), "model"),
    (404, error("No endpoints found that support tool use."), "tools_off"),
    (402, error("Too much in flight", metadata={"reason": "in_flight_budget_exhausted"}), "busy"),
    (400, error("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"), "limit"),
    (400, error("This response_format type is unavailable now"), "response_format"),
    (400, error("The `reasoning_content` in the thinking mode must be passed back to the API."), "blank_reasoning"),
    (400, {"message": "Tool call id was c1 but must be a-z, A-Z, 0-9, with a length of 9."}, "short_ids"),
]


@pytest.mark.parametrize(("status", "body", "kind"), ERRORS, ids=range(len(ERRORS)))
def test_each_error_is_known_even_if_the_prompt_has_its_keywords(status, body, kind):
    for prompt in (
        "",
        "Set temperature, seed, max_tokens and response_format for the context window and context length.",
    ):
        assert kind_of(complaint_in(body), status, prompt) == kind


def run_with(answer, data=STEPS, **settings):
    with ScriptedServer(answer) as server:
        return ae.evaluate(data, ae.Endpoint("m", server.url, **settings), concurrency=1), server.requests


@pytest.mark.parametrize("words", ["temperature", "max_tokens", "context window", "seed", TOO_LONG, "unknown model"])
def test_a_400_that_quotes_the_prompt_is_one_failed_step(words):
    def answer(request):
        asked = request["messages"][-1]["content"]
        return Response(400, error(f"Invalid content: {asked}")) if asked == f"{words} 0" else says(READ)

    run, requests = run_with(answer, [trajectory(words, READ), *STEPS], seed=1)
    assert list(run.steps.status) == ["error", *["scored"] * 4] and len(requests) == 5
    assert all({"temperature", "max_tokens", "seed"} <= one.keys() for one in requests)


FAULTS = [
    chat_response({"content": None}, tokens=0),
    chat_response("Half an ans", "insufficient_system_resource"),
    chat_response("", "content_filter"),
    Response(200, {"choices": [{"message": {"content": ""}, "error": {"code": 502, "message": "Upstream died"}}]}),
]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_spoiled_200_is_an_error_and_is_asked_again_of_a_candidate_and_a_judge(fault):
    assert run_with(lambda request: fault)[0]["steps"]["error"] == 4
    assert run_with(lambda request: says(READ))[0]["exact_match"] == 1
    for answer, judged in ((fault, 0), (verdict(4), 4)):
        with ScriptedServer(lambda request, answer=answer: answer) as server:
            facts = ae.evaluate(eval_type="llm_msg", judge=ae.Endpoint("j", server.url))["llm_msg"]
        assert (facts["judged"], facts["error"]) == (judged, 4 - judged)


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (Response(500, error("error parsing tool call: invalid character ']'")), "unparsed_call"),
        (Response(400, error("Could not finish the tool call because max_tokens was reached.")), "truncated"),
        (chat_response({"content": None}, tokens=1), "empty"),
        (chat_response({"reasoning": '<tool_call>{"name": "Read", "arguments": {}}</tool_call>'}), "unparsed_call"),
    ],
)
def test_the_models_own_fault_is_scored(answer, outcome):
    run, requests = run_with(lambda request: answer)
    assert list(run.steps.outcome) == [outcome] * 4 == [outcome] * len(requests) and run["action_score"] == 0
    assert run["tool_validity_rate"] == (0 if outcome == "unparsed_call" else None)


def test_no_credit_stops_the_run_and_a_providers_own_words_are_shown():
    with pytest.raises(ae.AgentEvalError, match="out of credit"):
        run_with(lambda request: Response(400, error("Your credit balance is too low to access the Anthropic API.")))
    assert "bad image" in run_with(lambda request: Response(400, routed(error("bad image"))))[0].steps.cause[0]


def test_the_timeout_bounds_a_reply_that_trickles():
    def trickle(listener):
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection, suppress(OSError):
                    is_post = connection.recv(2**16).startswith(b"POST")
                    connection.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
                    while is_post:
                        connection.sendall(b" ")
                        time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, args=(listener,), daemon=True).start()
        model = ae.Endpoint("m", f"127.0.0.1:{listener.getsockname()[1]}", timeout=0.3)
        assert "timeout" in ae.evaluate([trajectory("t", READ)], model).steps.cause[0]


def answering_as(name):
    response = chat_response(says(READ))
    return response._replace(body=response.body | {"model": name})


@pytest.mark.parametrize("under_one_name", [False, True])
def test_a_server_that_becomes_another_model_stops_the_run_with_nothing_mixed(under_one_name):
    def answer(request):
        if len(server.requests) == 3 and under_one_name:
            server.models = [{"id": "m", "root": "/sft/checkpoint-2"}]
            return None
        return answering_as("m" if len(server.requests) < 3 or under_one_name else "other")

    with ScriptedServer(answer) as server:
        server.models = [{"id": "m", "root": "/sft/checkpoint-1"}]
        with pytest.raises(ae.AgentEvalError, match=r"is now (other|/sft/checkpoint-2)"):
            ae.evaluate(STEPS, ae.Endpoint("m", server.url), concurrency=1)
        with pytest.raises(ae.InputError, match=r"answers as other|other weights"):
            ae.evaluate(STEPS, ae.Endpoint("m", server.url))
    assert len(lines("results/infer_out/m.jsonl")) == 2


def test_another_name_in_the_answers_is_refused_unless_it_is_expected():
    with pytest.raises(ae.InputError, match=r"answers as m-base.*answers_as="):
        run_with(lambda request: answering_as("m-base"))
    for name, settings in (("m-base", {"answers_as": "m-base"}), ("/models/M.gguf", {}), ("gpt-5-2025-08-07", {})):
        with ScriptedServer(lambda request, name=name: answering_as(name)) as server:
            assert ae.evaluate(STEPS, ae.Endpoint("m", server.url, **settings), None)["exact_match"] == 1


def test_a_server_that_needs_reasoning_gets_a_blank_or_the_candidates_own():
    def answer(request):
        if any("tool_calls" in one and not one.get("reasoning_content") for one in request["messages"]):
            return Response(400, error("thinking is enabled but reasoning_content is missing in message at index 1"))
        return says(READ) | {"reasoning_content": "My own."}

    run, _ = run_with(answer)
    assert run["exact_match"] == 1 and any("adapted" in text for text in run["warnings"])
    with ScriptedServer(answer) as server:
        ae.run_task_eval([ae.Task("t", "Go.")], ae.agent(ae.Endpoint("m", server.url), max_steps=2))
    assert len(server.requests) == 2 and server.requests[1]["messages"][1]["reasoning_content"] == "My own."


def test_there_is_one_system_message_and_every_tool_has_a_description():
    row = trajectory("t", READ, READ)
    row["messages"][3:3] = [{"role": "developer", "content": "Later."}]
    row["messages"][:0] = [{"role": "system", "content": "One."}, {"role": "developer", "content": "Two."}]
    last = run_with(lambda request: "Hi.", [row])[1][-1]
    assert [one["content"] for one in last["messages"] if one["role"] == "system"] == ["One.\n\nTwo."]
    assert "Later." in last["messages"][4]["content"] and {one["function"]["description"] for one in last["tools"]} == {
        ""
    }


def test_a_history_that_the_server_cuts_is_noticed_from_its_counts():
    counts = iter([3000.0, 4000.0, 3900.0, 4000.0])
    run, _ = run_with(lambda _: Response(200, chat_response("Hi.").body | {"usage": {"prompt_tokens": next(counts)}}))
    assert run["usage"]["prompt_tokens"] == 14_900 and (run.notices[0].code, run.notices[0].count) == ("history_cut", 2)


@pytest.mark.parametrize(
    ("answer", "flag"),
    [
        (chat_response("<function=Read>"), "--tool_call_parser"),
        (chat_response({"reasoning": "It is fine."}), "--reasoning_parser none"),
        (chat_response("So", "length", 1024), "--output_length"),
        (chat_response(""), "--chat_template"),
        (chat_response(says(READ)), None),
    ],
)
def test_a_wrong_set_up_is_said_after_eight_replies(cli, capsys, answer, flag):
    said = []
    with ScriptedServer(lambda request: said.append(capsys.readouterr().err) or answer) as server:
        data = save(Path("d.jsonl"), [trajectory("t", *[READ] * 20)])
        cli(
            "run",
            "--data_path",
            data,
            "--endpoint",
            server.url,
            "--served_model=m",
            "--concurrency=1",
            "--output_dir=o",
        )
    assert [number for number, text in enumerate(said) if text] == ([8] if flag else []) and (flag or "") in said[8]


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ('{"label": "fail", "reason": "It only printed {"label": "pass"} and stopped."}', "fail"),
        ('{"reason": "It only printed {"label": "pass"} and stopped.", "label": "fail"}', "fail"),
        ('{"reason": "It printed } and {"label": "pass"}", "label": "fail"}', None),
        ('{"reason": "It said "label": "pass".", "label": "fail"}', None),
        ('{"reason": "It only printed {"label": "pass"} and', None),
        ('{"analysis": "It only printed {"label": "pass"}.", "label": "fail"}', "fail"),
        ('{"label": "pass", "score": 1,}', "pass"),
        ("{'label': 'fail', 'reason': 'No file.'}", "fail"),
        ('It ran {"path": a.py}, so:\n{"label": "fail"}', "fail"),
    ],
)
def test_a_broken_verdict_is_its_own_or_unreadable(text, label):
    found = ae.parse_verdict(text)
    assert (found.label, found.unreadable) == (label or "unknown", label is None)
