"""From the verdict to the failure: reports, plots and the explorer."""

import re
from pathlib import Path

import pytest
from browser import chromium, clipped, contrast, expect, jupyterlab
from helpers import call, says, trajectory

import agenteval as ae
from agenteval.metric import dollars
from agenteval.views.plots import _labels
from agenteval.views.text import line

LONG = "".join(f"value_{n} = receive(data, {n})\n" for n in range(80))
EDIT, READ = [call("Edit", old=LONG)], [call("Read", path="a")]
DATA = [trajectory(f"t{n}", EDIT, READ) for n in range(10)]


def run(name, *replies, **options):
    rows = [
        {"trajectory_id": row["id"], "step": n, "message": says(one)} for row in DATA for n, one in enumerate(replies)
    ]
    return ae.evaluate(DATA, ae.Predictions(rows), "out", name=name, overwrite=True, **options)


def partly_right(name, right, missing=(), **options):
    "A run that copies the reference in the trajectories `right`, and has no replies for those in `missing`."
    rows = [
        {"trajectory_id": f"t{place}", "step": step, "message": says(reply if place in right else "No.")}
        for place in range(10)
        for step, reply in enumerate([EDIT, READ])
        if place not in missing
    ]
    return ae.evaluate(DATA, ae.Predictions(rows), "out", name=name, **options)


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
        assert page.locator(".sides td:last-child:visible").first.bounding_box()["width"] > 300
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
    assert ".5" not in line(found.record.figures()["tool_call_f1"]).counts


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


def test_the_curve_and_the_table_use_the_same_steps_when_one_run_lacks_some():
    first, second = partly_right("step-100", range(4)), partly_right("step-200", range(2, 10))
    partly_right("step-300", range(2), missing=range(5, 10), plot=True)
    assert first["action_score"] < second["action_score"] and ae.recommend("out").best == "step-100"
    [ax] = ae.plot("out").axes
    assert list(ax.lines[0].get_ydata()) == pytest.approx([0.8, 0.6, 0.4])
    assert "steps that all ranked runs have scored" in ax.get_title()
    said = text_of("out/model_analysis/report.html")
    assert "step-100 0.800" in said and "in the curve use only the steps that all ranked runs have scored" in said
    assert "ranked runs" not in ae.plot([first, second]).axes[0].get_title()


def test_the_curve_of_runs_with_no_step_in_common_says_so():
    runs = partly_right("a", range(5), missing=range(5, 10)), partly_right("b", [5], missing=range(5))
    [ax] = ae.plot(runs).axes
    assert list(ax.lines[0].get_ydata()) == pytest.approx([1, 0.2]) and "on its own steps" in ax.get_title()


SWEEP = "Qwen3-Coder-30B-A3B-Instruct_sft_opus-distill_lr1e-{}_bs128_seed0-checkpoint-{}"


@pytest.mark.parametrize(
    "names",
    [
        [SWEEP.format(5, 1000), SWEEP.format(5, 2000), SWEEP.format(4, 1000)],
        [(word * 20)[:80] for word in ("alpha_", "beta-", "Gamma")],
        [SWEEP.format(5, 1000), "base"],
    ],
)
def test_plots_are_readable_with_names_of_80_characters(names):
    runs = [partly_right(name, range(3 * place + 1)) for place, name in enumerate(names)]
    for kind in ("curve", "differences", "outcomes", "tools", "confusion", "scores"):
        figure = ae.plot(runs, kind)
        figure.draw_without_rendering()
        (width, height), drawn, plot = figure.get_size_inches(), figure.get_tightbbox(), figure.axes[0].get_position()
        assert plot.width > 0.45 and plot.height * height > 0.7, kind
        assert drawn.x0 >= 0 and drawn.y0 >= 0 and drawn.x1 <= width and drawn.y1 <= height, kind


def test_shortened_names_stay_distinct_and_keep_some_context():
    for names in (["a-" * 20 + end for end in ("", "a", "a-", "a-a", "b-a")], ["x" * 80, "x" * 81], ["a-b", "a-c"]):
        assert len(set(_labels(names).values())) == len(names)
    assert list(_labels(["a-b", "a-c"]).values()) == ["a-b", "a-c"]
    assert all("lr1e-" in label for label in _labels([SWEEP.format(rate, 1000) for rate in (4, 5)]).values())


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_comparison_opens_with_the_decision_and_is_readable_on_a_phone(scheme):
    partly_right(SWEEP.format(5, 1000), range(8)), partly_right("short", range(7), plot=True)
    with chromium(color_scheme=scheme) as page:
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(Path("out/model_analysis/report.html").resolve().as_uri())
        expect(page.locator("p").first).to_have_text(ae.recommend("out").text)
        assert clipped(page.locator(".ae")) == []
        assert max(row.bounding_box()["height"] for row in page.locator("table").first.locator("tr").all()) < 130
        light, ratio = contrast(page.locator("p").first)
        assert light == (scheme == "light") and ratio > 7
        light, ratio = contrast(page.locator("img").first)
        assert light == (scheme == "light") and ratio > 7


def test_the_explorer_in_a_narrow_dark_panel_of_a_wide_window(tmp_path):
    run("old", [call("Bash", command="ls")], READ), run("new", [call("Edit", old="x = 1", extra=True)], READ)
    with jupyterlab(tmp_path) as start, chromium() as page:
        start(page, "narrow.ipynb", "import agenteval as ae\nae.explore('out/new', 'old')")
        page.locator(".ae-browser[tabindex]").wait_for(timeout=60_000)
        cells = page.locator(".sides tr.top").last.locator("td + td")
        assert len({cell.bounding_box()["y"] for cell in cells.all()}) == 1
        page.add_style_tag(content=".jp-NotebookPanel{max-width:470px!important}")
        page.evaluate("jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})")
        expect(page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        page.set_viewport_size({"width": 1440, "height": 1400})  # JupyterLab lays its panels out again.
        page.wait_for_function("document.querySelector('.ae-page').offsetWidth < 470")
        assert min(cell.bounding_box()["width"] for cell in cells.all()) > 300
        sides = cells.evaluate_all("cells => cells.map(cell => getComputedStyle(cell, ':before').content)")
        assert sides == ['"baseline"', '"candidate"', '"reference"']
        assert clipped(page.locator(".ae-browser")) == []
        for part in (".ae-page h3", ".ae-page .mistake", ".ae-show-filter select"):
            light, ratio = contrast(page.locator(part).first)
            assert not light and ratio > 7, part
        page.get_by_role("tab", name="Label").click()
        assert page.locator("summary", has_text="action_validity").bounding_box()["width"] > 250
        assert clipped(page.locator(".ae-explorer")) == []
