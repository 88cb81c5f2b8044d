"""The explorer and the reports: what they select, what they show, and both in a real browser."""

import random
import re
from pathlib import Path

import pytest
from browser import chromium, expect, jupyterlab
from helpers import DEMO, call, lines, save, says, trajectory, until, verdict

import agenteval as ae
from agenteval.inference.scripted import ScriptedServer
from agenteval.views.diff import diff
from agenteval.workflows.demo import example_runs
from agenteval.workflows.offline import offline

MARKUP = '<img src=x onerror="window.hit=1"><script>window.hit=1</script> $a$ 中文'


@pytest.fixture
def runs(tmp_path):
    """Six steps, of which `new` breaks one and fixes one, with markup wherever a model or a user can put it."""
    wanted = [[call("Read", path="a")]] * 3 + [[call("Edit", old="\tx = 1\n")]] * 2 + [MARKUP]
    data = save(tmp_path / "data.jsonl", [trajectory(MARKUP, *wanted, model="claude-opus-x")])
    replies = {
        "old": [wanted[0], wanted[0], "no", "no", "no", "Done."],
        "new": [wanted[0], [call(MARKUP, **{MARKUP: MARKUP})], wanted[0], *[[call("Edit", old="x = 1")]] * 2, MARKUP],
    }
    with ScriptedServer(lambda r: verdict(2 if "x = 1" in r["messages"][1]["content"] else 5, MARKUP)) as server:
        for name, said in replies.items():
            rows = [{"trajectory_id": MARKUP, "step": n, "message": says(one)} for n, one in enumerate(said)]
            judged = {"eval_type": "llm_msg,llm_req", "judge": ae.Endpoint("judge", server.url)}
            ae.evaluate(data, ae.Predictions(save(tmp_path / f"{name}.jsonl", rows)), **judged)
    return ae.load_run("results", "old"), ae.load_run("results", "new")


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({}, [1, 3, 4]),
        ({"show": "broke"}, [1]),
        ({"show": "fixed"}, []),
        ({"show": "now the same"}, [2, 5]),
        ({"outcome": "invalid_call"}, [1]),
        ({"show": "all", "tool": "Read"}, [1, 0, 2]),
        ({"show": "all", "metric": "llm_msg.action_validity", "score": (-float("inf"), 2)}, [3, 4, 5]),
        ({"text": "X = 1"}, [3, 4]),
        ({"trajectory": "no such"}, []),
    ],
)
def test_filters(runs, settings, steps):
    explorer = ae.explore(runs[1], runs[0])
    for name, value in settings.items():
        explorer._browser.controls[name].value = value
    assert list(explorer.selection["step"]) == steps


def test_a_fixed_step_is_grouped_under_the_cause_that_it_had_in_the_baseline(runs):
    old, new = runs
    browser = ae.explore(new, old)._browser
    browser.controls["show"].value = "now the same"
    causes = {cause for _, cause in browser.causes.options[1:]}
    assert causes == {f"was: {old.steps.cause[2]}", "was: gives another answer"}
    browser = ae.explore(old, new)._browser
    browser.controls["show"].value = "fixed"
    assert [cause for _, cause in browser.causes.options[1:]] == [f"fixed: would fail: {new.steps.cause[1]}"]


def test_an_export_replays_just_the_selected_steps():
    _, large = example_runs("results")
    explorer = ae.explore(large)
    explorer._browser.controls["tool"].value = "Edit"
    explorer.export("hard.jsonl")
    again = ae.evaluate("hard.jsonl", ae.Predictions(DEMO.with_name("SmolLM2-1.7B.jsonl")), "again")
    assert 0 < len(again.steps) < 50 and set(again.steps.key) == set(explorer.selection.key)


def test_every_page_of_the_demo_and_of_a_task_run_renders():
    small, large = example_runs("results")
    for explorer, count in [(ae.explore(large, small), 103), (ae.explore(offline("tasks")), 12)]:
        browser, pages = explorer._browser, set()
        browser.controls["show"].value = "all"
        for _ in range(count):
            pages.add(browser.page.value)
            browser.go(1)
        assert len(pages) == count == len(explorer.selection)


@pytest.mark.parametrize("kind", ["llm_msg", "llm_req"])
def test_labelling_is_blind_and_feeds_calibration(runs, kind):
    explorer = ae.explore(runs[1])
    explorer._tabs.selected_index = 1
    [pane] = explorer._labelling.children
    pane.kind.value = kind
    assert not re.search("claude-opus-x|judge|tag (good|bad)", pane.page.value)
    for buttons in pane.scores.buttons.values():
        buttons.value = 3
    assert ae.calibrate(ae.load_run("results", "new"), eval_type=kind).table["labels"].eq(1).all()


def test_a_huge_argument_gives_a_small_page_that_shows_the_difference(graded):
    text = "".join(f"line {n}\n" for n in range(100_000))
    for other in (text.replace("line 77777\n", "line 77777 oops\n"), "oops" + text.replace("\n", " ")):
        page = ae.explore(graded([call("Edit", old=text)], [call("Edit", old=other)]))._browser.page.value
        assert len(page) < 100_000 and re.search("<mark>[^<]*oops", page)


def test_a_diff_loses_no_text_and_marks_only_what_differs():
    seeded = random.Random(0)
    for _ in range(500):
        a, b = ("".join(seeded.choices(["a", "b ", "中", "\n", "\t"], k=seeded.randrange(8))) for _ in "ab")
        pieces = [[piece for hunk in diff(a, b) for piece in hunk[side]] for side in (0, 1)]
        shown = [re.sub("[→↵]", "", "".join(piece.text for piece in side)).replace("·", " ") for side in pieces]
        assert shown == [a, b] and any(piece.kind == "changed" for side in pieces for piece in side) == (a != b)


def test_reports_show_markup_as_text_and_load_nothing(runs):
    with chromium(bypass_csp=True) as page:
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        for name in ("new", "model_analysis"):
            page.goto(Path("results", name, "report.html").resolve().as_uri())
            assert MARKUP in page.text_content("body") and page.locator("img, script").count() == 0
    assert len(requested) == 2


def test_the_explorer_in_jupyterlab(runs, tmp_path):
    code = "import agenteval as ae\nae.explore(ae.load_run('results', 'new'), baseline='old')"
    with jupyterlab(tmp_path) as run, chromium() as page:
        run(page, "first.ipynb", code)
        shown = page.locator(".ae-page")
        page.locator(".ae-causes select").select_option(label="Edit: `old` differs, 2 steps", timeout=60_000)
        expect(shown).to_contain_text("step 3")
        expect(shown).to_contain_text("claude-opus-x")
        expect(shown.locator("td:last-child mark").first).to_contain_text("→")
        page.get_by_role("button", name="Next", exact=True).click()
        expect(shown).to_contain_text("step 4")
        page.locator(".ae-show-filter select").select_option(label="broke")
        expect(shown).to_contain_text("unknown_tool")
        expect(shown).to_contain_text(MARKUP)
        assert shown.locator("img, script, mjx-container").count() == 0 and page.evaluate("window.hit") is None

        page.get_by_role("tab", name="Label").click()
        for row in range(2):
            page.locator(".ae-score").nth(row).get_by_role("button", name="4").click()
        expect(page.get_by_text("1 of 50 labelled")).to_be_visible()
        assert until(lambda: lines("results/new/labels.jsonl"))[0]["scores"]["action_validity"] == 4

        again = page.context.browser.new_page()
        run(again, "fresh-kernel.ipynb", code)
        again.get_by_role("tab", name="Label").click(timeout=60_000)
        expect(again.get_by_text("1 of 50 labelled")).to_be_visible()
