"""From the verdict to the failure: reports, plots and the explorer."""

import re
from pathlib import Path

from browser import chromium, expect, jupyterlab
from helpers import call, says, trajectory

import agenteval as ae
from agenteval.metric import dollars

LONG = "".join(f"value_{n} = receive(data, {n})\n" for n in range(80))
EDIT, READ = [call("Edit", old=LONG)], [call("Read", path="a")]
DATA = [trajectory(f"t{n}", EDIT, READ) for n in range(10)]


def run(name, *replies, **options):
    rows = [
        {"trajectory_id": row["id"], "step": n, "message": says(one)} for row in DATA for n, one in enumerate(replies)
    ]
    return ae.evaluate(DATA, ae.Predictions(rows), "out", name=name, overwrite=True, **options)


def text_of(path):
    return re.sub(r"\s+", " ", re.sub(r"<style>.*?</style>|<[^>]*>", " ", Path(path).read_text(), flags=re.DOTALL))


def test_two_clicks_from_the_verdict_to_a_failure_on_a_phone():
    run("好 #1", EDIT, READ), run("weak", [call("Bash", command="ls")], "No.", plot=True)
    with chromium(color_scheme="dark") as page:
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(Path("out/model_analysis/report.html").resolve().as_uri())
        assert page.locator("img").first.bounding_box()["y"] < page.locator("table").first.bounding_box()["y"]
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.get_by_role("link", name="weak", exact=True).click()
        expect(page.locator(".lead").first).to_contain_text("action score")
        page.get_by_role("link", name="calls Bash instead of Edit").click()
        expect(page.get_by_text("Showing 2 of 10.").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert page.locator(".sides td:last-child").first.bounding_box()["width"] > 140
        page.get_by_role("link", name="All runs").click()
        page.get_by_role("link", name="好 #1", exact=True).click()
        expect(page.locator("h1")).to_have_text("好 #1")


def test_what_a_check_scores_badly_is_in_the_report_though_it_passes_the_rules():
    run(
        "a",
        EDIT,
        READ,
        checks={"short": ae.check(lambda step: ae.Score(1 + 4 * step.step, "Too long."), bounds=(1, 5))},
    )
    said = text_of("out/a/report.html")
    assert (
        "10 steps below the best score on short" in said and "From 1 to 5" in said and "1 t9, step 0 Too long." in said
    )


def test_plots_stay_and_belong_to_their_page(cli):
    for name in "abc":
        run(name, EDIT, "No." if name == "a" else READ)
    cli("compare", "--output_dir", "out", "--plot")
    ae.evaluate(output_dir="out", name="a", checks={"fine": lambda step: True})
    assert all("<img " in Path("out", name, "report.html").read_text() for name in ("a", "b", "model_analysis"))
    before = Path("out/model_analysis/curve.png").read_bytes()
    cli("compare", "--output_dir", "out", "a", "b", "--plot")
    assert Path("out/model_analysis/curve.png").read_bytes() == before
    assert "2 runs on" in text_of("out/model_analysis/selection/report.html")
    assert ae.plot("out").axes[0].lines[0].get_linestyle() == "None"


def test_every_failed_task_is_named():
    report = ae.run_task_eval(
        [ae.Task(f"task-{n}", "Say yes.", must_match="yes") for n in range(10)], lambda task: "no", output_dir="out"
    )
    for said in (repr(report), text_of(f"out/{report.name}/report.html")):
        assert all(f"task-{n}" in said for n in range(10))


def test_a_cause_is_one_row_with_one_count():
    found = run("a", [call("Edit", old=LONG, replace_all=False)], "No.")
    assert [(one["cause"], one["steps"]) for one in found.summary["failures"]] == [
        ("answers instead of calling Read", 10)
    ]
    assert "10 answers instead of calling Read" in text_of("out/a/report.html")
    assert [dollars(amount) for amount in (0.0042, 0, 12.345)] == ["$0.0042", "$0.00", "$12.35"]
    assert ".5" not in re.search(r"call F1.*\)(.*)", repr(found))[1]


def test_a_dry_run_over_many_runs_has_one_example_and_the_total(cli):
    for name in "abc":
        run(name, "Hello \x9b2J", name)
    judge = ["--eval_type", "llm_msg", "--model", "j", "--judge_url", "http://127.0.0.1:9/v1", "--judge_context", 8000]
    said = cli("run", "--output_dir", "out", "--dry_run", *judge).out
    assert said.count("The first llm_msg") == 1 and "60 requests" in said and "\x9b" not in said


def test_a_fixed_step_shows_what_the_baseline_lacked_and_search_finds_it():
    lacking = [call("Edit", old=LONG.replace("data, 40)", "data, 40"))]
    old, new = run("old", lacking, "Zebra."), run("new", EDIT, READ)
    browser = ae.explore(new, old)._browser
    browser.controls["show"].value = "all"
    browser.controls["text"].value = "zebra"
    assert len(browser.rows) == 10
    page = browser.pages.step("t0", 0)
    assert page.count("<mark>)</mark>") == 2 and '<details><summary class="dim">equal lines</summary>value_3' in page
    run("old", "Changed.", "Changed.")
    browser.go(1)
    assert "changed on disk" in browser.position.value and not browser.page.value


def test_the_explorer_by_keyboard(tmp_path):
    run("a", [call("Edit", old=LONG.replace("value_60 = receive", "value_60 = recerve"), replace_all=True)], "No.")
    with jupyterlab(tmp_path) as start, chromium() as page:
        page.set_viewport_size({"width": 1440, "height": 900})
        start(page, "keys.ipynb", "import agenteval as ae\nae.explore('out/a')")
        page.locator(".ae-browser[tabindex]").wait_for(timeout=60_000)
        page.evaluate("jupyterapp.shell.expandLeft()")
        causes, shown, cells = (
            page.locator(".ae-causes select"),
            page.locator(".ae-page"),
            page.locator(".jp-Cell").count(),
        )
        causes.get_by_text("All causes").click()
        for key in ("a", "ArrowDown", "ArrowDown"):
            page.keyboard.press(key)
        expect(shown.locator(".first mark")).to_have_text(["r", "i"])
        expect(causes).to_be_focused()
        page.keyboard.press("ArrowRight")
        expect(shown).to_contain_text("t1, step 0")
        assert page.locator(".jp-Cell").count() == cells
        expect(shown.locator(".first mark").first).to_be_in_viewport()
        expect(page.get_by_role("button", name="Next", exact=True)).to_be_in_viewport()
        whole, last = page.locator(".ae-browser").bounding_box(), page.locator(".ae-text-filter").bounding_box()
        assert last["x"] + last["width"] <= whole["x"] + whole["width"] + 1
        shown.get_by_text("equal lines").first.click()
        expect(shown.locator("details[open]").first).to_contain_text("value_20")
