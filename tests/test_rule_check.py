import itertools

import pytest
from helpers import DEMO, STRING, call, lines, shared, tool

import agenteval as ae
from agenteval.formats.validity import check_call, toolbox
from agenteval.inference.scripted import ScriptedServer

A, B, MAKE = call("Read", path="a"), call("Read", path="b"), call("Bash", command="make")


def rates(run, *names):
    return [run.summary["rule_check"][f"tool_{name}"] for name in names]


def test_order_is_free_but_a_repeat_is_not(graded):
    assert rates(graded([A, B], [B, A]), "call_exact_match_rate") == [1]
    run = graded([A, B], [B, B])
    assert rates(run, "call_exact_match_rate", "call_precision", "call_recall") == [0, 0.5, 0.5]
    assert sorted(run.calls.relation) == ["exact", "wrong_values"]


def test_a_call_made_three_times(graded):
    run = graded([MAKE], [MAKE] * 3)
    assert rates(run, "call_exact_match_rate", "call_precision", "call_recall", "call_f1") == [0, 1 / 3, 1, 0.5]


def test_the_same_call_twice_on_both_sides(graded):
    run = graded([MAKE] * 2, [MAKE] * 2)
    assert (run.steps.outcome[0], run.steps.matched_calls[0]) == ("match", 2)


def test_the_pairing_is_the_same_in_every_order(graded):
    reference = [call("Read", path="a", offset=0, limit=limit) for limit in (10, 50)]
    candidate = [reference[1], call("Read", path="a", offset=99, limit=7)]
    for wanted, given in itertools.product(itertools.permutations(reference), itertools.permutations(candidate)):
        calls = graded(list(wanted), list(given)).calls
        found = {(row.arguments["limit"], row.reference_arguments["limit"], row.relation) for row in calls.itertuples()}
        assert found == {(50, 50, "exact"), (7, 10, "wrong_values")}


def test_two_answers_agree_and_are_in_no_match_rate(graded):
    run = graded("Done.", "完成了。")
    assert rates(run, "decision_accuracy", "call_exact_match_rate") == [1, None]
    assert run.summary["rule_check"]["reference_call_steps"] == 0


def test_a_candidate_that_never_calls_has_no_validity(graded):
    assert rates(graded([A], "No."), "validity_rate", "call_name_match_rate", "call_precision") == [None, 0, None]


def test_bad_arguments_keep_their_text_and_match_by_name_only(graded):
    run = graded([A], [call("Read", '{}""')])
    [invalid] = lines("results/mine/invalid_tools.jsonl")
    assert (invalid["reasons"], invalid["call"]["function"]["arguments"]) == (["bad_arguments"], '{}""')
    assert rates(run, "call_name_match_rate", "call_name_param_match_rate") == [1, 0]


@pytest.mark.parametrize(
    ("raw", "reasons"),
    [
        (call("Status", ""), []),
        (call("Read", ""), ["missing_required"]),
        (call("Read", {"path": "a"}), []),
        (call("Read", "[1]"), ["bad_arguments"]),
        (call("Read", '{"path": NaN}'), ["bad_arguments"]),
        (call("Nope", "{"), ["bad_arguments", "unknown_tool"]),
        (call("Read", file="a"), ["extra_keys", "missing_required"]),
        ({**A, "id": None}, ["malformed_call"]),
        ({**A, "type": "custom"}, ["malformed_call"]),
        ({**A, "function": {"name": "Read"}}, ["malformed_call"]),
        ("Read", ["malformed_call"]),
    ],
)
def test_reasons(graded, raw, reasons):
    assert list(graded([A], [raw]).steps.reasons[0]) == reasons


@pytest.mark.parametrize(
    ("schema", "reasons"),
    [
        ({"additionalProperties": True}, []),
        ({"additionalProperties": {}}, []),
        ({"patternProperties": {"^x": STRING}}, []),
        ({"patternProperties": {"^y": STRING}}, ["extra_keys"]),
        ({"additionalProperties": False}, ["extra_keys"]),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"properties": {"x": {}}, "required": ["z"]}}}, ["missing_required"]),
        ({"anyOf": [{"properties": {"x": {}}}, {"required": ["z"]}]}, []),
    ],
)
def test_which_keys_a_schema_allows(schema, reasons):
    tools = toolbox([{"function": {"name": "f", "parameters": schema}}])
    assert check_call(call("f", x="1"), tools).reasons == reasons


def test_a_schema_violation_leaves_the_call_valid(graded):
    run = graded([A], [call("Read", path="a", limit="ten")])
    assert rates(run, "validity_rate", "schema_validity_rate") == [1, 0]
    assert lines("results/mine/schema_violations.jsonl")[0]["details"]["schema_violation"].startswith("/limit")


def test_a_reference_outside_the_schema_is_never_fetched(graded, tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "integer"}')
    with ScriptedServer(lambda request: "") as server:
        for target in (f"{server.url}/models", (tmp_path / "schema.json").as_uri()):
            run = graded([A], [A], tools=[tool("Read", path={"$ref": target})])
            assert rates(run, "validity_rate", "schema_validity_rate") == [1, None]


XML = "<tool_call><function=Read><parameter=path>a</parameter></function></tool_call>"


def test_a_call_left_in_the_text(graded):
    run = graded([A], XML)
    assert run.summary["rule_check"]["invalid_reasons"] == {"unparsed_call": 1}
    assert rates(run, "validity_rate", "call_name_match_rate", "decision_accuracy") == [0, 0, 1]
    assert "`tool_call_parser=`" in run.summary["warnings"][0]


@pytest.mark.parametrize("text", [XML, 'Looking.\n<tool_call>{"name": "Read", "arguments": {"path": "a"}}</tool_call>'])
def test_parsing_of_text_calls_can_be_turned_on_and_off(graded, text):
    assert graded([A], text, parse_text_calls=True).steps.outcome[0] == "match"
    assert ae.evaluate().steps.outcome[0] == "match"
    assert ae.evaluate(parse_text_calls=False).steps.outcome[0] == "unparsed_call"


@pytest.mark.parametrize(
    ("reference", "candidate", "outcome", "cause"),
    [
        ([call("Edit", old="\tx = 1\n")], [call("Edit", old="x = 1")], "wrong_values", "Edit: `old` differs"),
        ([call("Edit", old="x")], [call("Edit", old="x", replace_all=False)], "equivalent", None),
        ([call("Edit", old="x")], [call("Edit", old="x", replace_all=0)], "wrong_keys", "Edit: `replace_all` is added"),
        (
            [call("Edit", old="x")],
            [call("Edit", old="x", replace_all=True)],
            "wrong_keys",
            "Edit: `replace_all` is added",
        ),
        ([MAKE], [call("Bash", command=" make ", description="Build")], "equivalent", None),
        ([call("Bash", command="echo 'a b'")], [call("Bash", command="echo 'a  b'")], "wrong_values", ...),
        ([call("Bash", command="echo $(a b)")], [call("Bash", command="echo  $(a b)")], "wrong_values", ...),
        ([A], [call("Read", path=".//a")], "equivalent", None),
        ([A], [call("Read", path="/a")], "wrong_values", "Read: `path` differs"),
        ([call("Read", path="a", limit=1)], [call("Read", '{"limit": 1.0, "path": "a"}')], "match", None),
        ([call("Read", path="a", limit=1)], [call("Read", path="a", limit=True)], "wrong_values", ...),
        ([A], "<think>Read it</think> ", "empty", ...),
        ([A], [call("Read")], "invalid_call", "Read: required `path` is missing"),
        ("Done.", "Use `<tool_call>`.", "answer", None),
        ([A], "Done.", "no_call", "answers instead of calling Read"),
        ("Done.", [A], "unexpected_call", "calls Read instead of answering"),
        ([A, MAKE], [B], "missing_call", "leaves out a call to Bash"),
        ([A], [A, MAKE], "extra_call", "adds a call to Bash"),
        ([A], [MAKE], "wrong_tool", "calls Bash instead of Read"),
    ],
)
def test_outcomes(graded, reference, candidate, outcome, cause):
    step = graded(reference, candidate).steps.iloc[0]
    assert step.outcome == outcome
    assert cause is ... or step.cause == cause


def test_only_the_last_call_of_a_cut_reply_is_excused(graded):
    run = graded([A], [call("Read"), call("Read", '{"pa')], finish_reason="length")
    assert (run.steps.outcome[0], run.steps.reasons[0]) == ("truncated", ("missing_required", "truncated_call"))
    assert rates(graded("Done.", "Do", finish_reason="length"), "decision_accuracy") == [0]


def test_thinking_blocks_are_kept_apart(graded):
    blocks = [{"type": "thinking", "thinking": "<tool_call>"}, {"type": "text", "text": "Done."}]
    assert graded("Done.", {"content": blocks}).steps.outcome[0] == "answer"
    stored = lines("results/infer_out/mine.jsonl")[0]["message"]
    assert (stored["reasoning"], stored["content"]) == ("<tool_call>", "Done.")


def test_users_add_and_remove_equivalence_rules(graded):
    def lower(arguments):
        return {"path": arguments["path"].lower()}

    assert graded(
        [A], [call("Read", path="A")], equivalence=ae.Equivalence(add={"Read": [lower]})
    ).steps.equivalent_match[0]
    strict = ae.Equivalence(remove={"*": ["paths"]})
    assert not graded([A], [call("Read", path="./a")], equivalence=strict).steps.equivalent_match[0]
    with pytest.raises(ae.InputError, match="shell_notes"):
        ae.Equivalence(remove={"Read": ["nope"]})


def test_a_check_that_raises_is_unknown_and_not_a_failure():
    def first_is_read(step):
        return step.calls[0].name == "Read"

    run = ae.evaluate(DEMO, ae.Recorded(), checks=[first_is_read])
    assert run.summary["counts"]["checks.first_is_read"][1] == run.steps.first_is_read.count() == 68
    assert "raised on 35 of 103 steps" in run.summary["warnings"][0]
    with pytest.raises(ae.InputError, match="name of its own"):
        ae.evaluate(checks=[lambda step: True])


def test_the_real_opus_steps_give_their_known_counts():
    summary = ae.evaluate(shared("data/opus-testset.jsonl"), ae.Recorded()).summary
    found = summary["rule_check"]
    assert (summary["steps"]["scored"], found["reference_call_steps"]) == (402, 352)
    assert (found["total_tool_calls"], found["valid_tool_calls"], found["tool_call_exact_match_rate"]) == (
        375,
        360,
        None,
    )
