"""The page of --html, in a real browser."""

import gzip
import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import gpuguard

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(BROWSER is None, reason="Chromium is not installed")
MARKUP = "</script></pre></noscript><img src=x onerror=alert(1)><!--&amp;\"'"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def show(browser, command, tmp_path):
    """Opens a command's page. Nothing in it may fail, open a dialog or ask the network."""
    troubles = []

    def open_page(*arguments, scripts=True):
        path = tmp_path / "page.html"
        assert command(*arguments, "--html", path).stderr == ""
        page = browser.new_page(java_script_enabled=scripts)
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda trouble: troubles.append(trouble))
        page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    assert troubles == []


def test_it_shows_the_verdict_and_marks_the_blamed_gap(show, recordings):
    path = recordings / "pytorch-input_stall-faulty.json.gz"
    page, why = show("explain", path), gpuguard.explain(path)
    expect(page.locator("h1")).to_have_text(f"A step takes {why.step_ns / 1e6:.3g} ms")
    expect(page.locator(".finding").first).to_contain_text(why.findings[0].fix)
    expect(page.get_by_role("img")).to_have_count(3)
    timeline = page.locator(".timeline canvas")
    tips = set()
    for x in range(200, 1100, 50):
        timeline.hover(position={"x": x, "y": 34})
        tips.add(page.locator(".timeline .tip").text_content().partition("\n")[0])
    assert "input_stall" in tips


def test_it_shows_what_a_busy_gpu_works_on(show, recordings):
    path = recordings / "nanogpt-round-1.json.gz"
    page, why = show("explain", path), gpuguard.explain(path)
    assert (why.kinds[0].name, why.findings[0].edits[0].id) == ("products", "pad_size")
    expect(page.locator("main")).to_contain_text(f"an MFU of {why.utilisation.mfu:.0%}")
    row = page.locator("tr", has_text=f"{why.operators[0].name}: {why.operators[0].shapes}")
    expect(row).to_contain_text(f"TFLOP/s{why.operators[0].share_of_peak:.0%}")


def test_it_draws_memory_and_its_holders_for_a_job_that_ran_out(show, recordings):
    path = recordings.parent / "memory" / "leak_base.json.gz"
    page, memory = show("explain", path), gpuguard.explain(path).memory
    expect(page.locator("h1")).to_have_text("The job ran out of GPU memory")
    expect(page.locator("tr").nth(1)).to_contain_text(f"{memory.holders[0].blocks}activations{memory.holders[0].name}")
    chart, in_use = page.get_by_role("img", name="GPU memory over the run"), []
    for share in (0.6, 0.8):
        chart.hover(position={"x": share * chart.bounding_box()["width"], "y": 60})
        in_use.append(float(re.search(r"([\d.]+) GiB in use", page.locator(".tip").text_content())[1]))
    assert in_use[0] < in_use[1] < memory.limit_bytes / 2**30


def test_it_shows_the_account_of_the_whole_run(show, recordings):
    path = recordings / "format-1-with-run.json"
    run = json.loads(gpuguard.explain(path).to_json())["run"]
    account = show("explain", path).locator("section", has_text="The whole run")
    expect(account.locator(".legend")).to_contain_text(f"({run['checkpoints_ns'] / run['wall_ns']:.0%})")
    saving = next(each for each in run["lines"] if each["activity"] == "checkpoints")
    expect(account.locator("table")).to_contain_text(f"checkpoints{saving['place']}")


def test_it_shows_lines_phases_and_a_flame_graph_that_zooms(show, recordings):
    page = show("explain", recordings / "gc_each_step.json.gz")
    expect(page.locator("tr").nth(1)).to_contain_text("gc_each_step.py:34 in <module>, through garbage collection")
    expect(page.locator(".legend").first).to_contain_text("backward")
    flames = page.locator(".flames canvas")
    flames.hover(position={"x": 20, "y": 30})
    expect(page.locator(".flames .tip")).to_contain_text("garbage collection")
    whole = flames.evaluate("canvas => canvas.toDataURL()")
    flames.click(position={"x": 20, "y": 30})
    assert flames.evaluate("canvas => canvas.toDataURL()") != whole
    phases = set()
    for x in range(200, 1100, 30):
        page.locator(".timeline canvas").hover(position={"x": x, "y": 34})
        phases.add(page.locator(".timeline .tip").text_content().partition("\n")[0])
    assert {"forward", "backward", "other"} <= phases


def test_the_timeline_zooms_and_moves(show, recordings):
    page = show("explain", recordings / "pytorch-host_sync-faulty.json.gz")
    timeline, caption = page.locator(".timeline canvas"), page.locator(".controls span")
    timeline.hover()
    whole, whole_caption = timeline.screenshot(), caption.text_content()
    page.mouse.wheel(0, -600)
    expect(caption).not_to_have_text(whole_caption)
    zoomed = timeline.evaluate("canvas => canvas.toDataURL()")
    page.mouse.down()
    page.mouse.move(300, timeline.bounding_box()["y"] + 5)
    page.mouse.up()
    assert timeline.evaluate("canvas => canvas.toDataURL()") != zoomed
    page.get_by_label("Whole step").click()
    expect(caption).to_have_text(whole_caption)
    timeline.hover()
    assert timeline.screenshot() == whole


def test_a_comparison_shows_what_moved_and_both_timelines(show, recordings):
    runs = [recordings / f"pytorch-host_sync-{state}.json.gz" for state in ("mended", "faulty")]
    page = show("compare", *runs, "--max-regression", "5%")
    expect(page.locator(".finding").first).to_contain_text("FAIL regression")
    moved = page.locator("section", has_text="What moved").locator("tr").nth(1)
    expect(moved).to_contain_text(re.compile(r"\+6\.\d+ msidle: host_sync"))
    expect(page.locator(".timeline canvas")).to_have_count(2)


@pytest.mark.parametrize("scripts", [True, False])
def test_names_stay_text(show, recordings, tmp_path, scripts):
    run = json.loads(gzip.decompress((recordings / "cuda-host_sync-faulty.json.gz").read_bytes()))
    run["host"] = MARKUP
    for row in run["work"]:
        run["texts"][row[2]] = run["texts"][row[2]] and f"{row[2]}{MARKUP}"
    run["texts"] += [MARKUP]
    run["frames"] = [[0, 0, len(run["texts"]) - 1, len(run["texts"]) - 1, 7]]
    for row in run["calls"]:
        row.append(1)
    (tmp_path / "run.json").write_text(json.dumps(run))
    page = show("explain", tmp_path / "run.json", scripts=scripts)
    assert page.locator("body").inner_text().count(MARKUP) >= 2
    expect(page.locator("img")).to_have_count(0)


def test_a_span_without_steps_and_a_rank_without_work_are_shown(show, recordings, tmp_path):
    kernel = {"ph": "X", "cat": "kernel", "name": "once", "ts": 1, "dur": 9, "pid": 0, "tid": 7}
    for rank, events in enumerate(([], [kernel])):
        (tmp_path / f"{rank}.json").write_text(json.dumps({"distributedInfo": {"rank": rank}, "traceEvents": events}))
    expect(show("explain", tmp_path / "1.json").locator("h1")).to_have_text("No steps were found in 9 µs")
    page = show("explain", tmp_path / "0.json", tmp_path / "1.json")
    expect(page.locator("h1")).to_have_text("No GPU work was recorded")
    expect(page.locator("table")).to_contain_text("rank 1")


def test_an_explanation_shows_in_a_notebook(browser, recordings):
    page = browser.new_page()
    page.set_content(gpuguard.explain(recordings / "cuda-host_sync-faulty.json.gz")._repr_html_())
    expect(page.frame_locator("iframe").locator(".finding").first).to_contain_text("WARN host_sync")
