import re

import pytest
from playwright.sync_api import expect

from epr_assets.report import write
from epr_assets.report.write import PAGE, write_report
from tests.report.shelf import verdict

pytestmark = pytest.mark.slow

MARKUP = "</script><script>document.title = 'run'</script><img src=x onerror=\"document.title = 'run'\">"


@pytest.fixture
def page(browser):
    with browser.new_page() as opened:
        errors = []
        opened.on("pageerror", lambda error: errors.append(error))
        yield opened
        assert errors == []


def visit(page, home):
    write_report(home)
    page.goto((home.report / PAGE).as_uri())
    return page.locator("#rows > details")


@pytest.mark.parametrize("width", [1300, 380])
def test_the_page_fits_its_window_and_needs_no_other_file(project, page, width):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.set_viewport_size({"width": width, "height": 800})
    visit(page, project.home).first.click()
    page.get_by_text("Analyses of epr_plus").click()
    expect(page.get_by_alt_text("t-SNE map of the pool")).to_be_visible()
    expect(page.locator("#rows dd").last).to_contain_text("assistant: ")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".results").last.bounding_box()["width"] <= width
    assert [url for url in fetched if not url.startswith("data:")] == [page.url]


def test_text_stays_text_and_a_miss_shows_its_cause_and_tools(shelf, page):
    marked_up = verdict(1, 0) | dict.fromkeys(("input", "gold", "prediction", "prompt", "tools"), f"{MARKUP}\n\né 猫\n")
    verdicts = [verdict(0, 1), marked_up, verdict(2, 0, prompt="", fault="too_long")]
    shelf.add("bm25", verdicts=verdicts, changed={"prompt.answer_tokens": MARKUP})
    shelf.add("random")
    rows = visit(page, shelf.home)
    page.get_by_label("Errors only").check()
    expect(rows.locator("small")).to_contain_text(["no example with the right pattern", "too long"])
    rows.first.click()
    expect(rows.locator("dd")).to_have_count(5)
    assert rows.locator("dd").all_text_contents() == [marked_up["prompt"]] * 5
    assert page.title() == "EPR Assets report"


def test_every_prediction_can_be_paged_to_and_searched(shelf, page):
    shelf.add("bm25", [1] * 1234)
    rows = visit(page, shelf.home)
    page.get_by_role("button", name="Next").click()
    expect(rows.first).to_have_text("right input 50")
    page.get_by_label("Page").fill("999")
    page.get_by_label("Page").press("Enter")
    expect(page.get_by_role("status")).to_have_text("Showing 1,201\N{EN DASH}1,234 of 1,234 predictions.")
    page.get_by_label("Search").fill("GOLD 1233")
    expect(rows).to_have_text(["right input 1233"])
    rows.click()
    expect(rows.locator("dd").last).to_have_text(verdict(1233, 1)["prompt"])


def test_after_back_the_list_matches_its_controls(shelf, page):
    shelf.add("random", [0, 1] * 400)
    shelf.add("bm25", [1] * 800)
    rows = visit(page, shelf.home)
    page.get_by_role("button", name="random").click()
    page.get_by_label("Errors only").check()
    page.get_by_label("Search").fill("input 7")
    page.get_by_role("button", name="Next").click()
    last = [re.compile(f"^wrong input {number}no example") for number in range(790, 800, 2)]
    expect(rows).to_have_text(last)
    page.goto("about:blank")
    page.go_back()
    expect(page.get_by_label("Errors only")).to_be_checked()
    expect(page.get_by_label("Page")).to_have_value("2")
    expect(rows).to_have_text(last)


def test_where_prompts_are_left_out_the_page_says_where_they_are(shelf, page, monkeypatch):
    monkeypatch.setattr(write, "PROMPT_CHARACTERS", 60)
    stored = shelf.add("bm25").path.relative_to(shelf.home.root) / "verdicts.parquet"
    rows = visit(page, shelf.home)
    expect(page.get_by_role("status")).to_contain_text(f"the last 3 are left out. They are in $EPR_HOME/{stored}.")
    rows.last.click()
    expect(rows.locator("dd")).to_contain_text(["input 3", "gold 3", "guess 3", "Left out"])


def test_a_cause_leads_to_its_misses_and_a_lookup_shows_its_hits_and_no_prompt(shelf, page):
    shelf.add("nearest", verdicts=[verdict(0, 0), verdict(1, 0), verdict(2, 0, cause="outvoted")])
    shelf.add("bm25", [1])
    rows = visit(page, shelf.home)
    page.get_by_text("nearest: 3 of 3 missed").click()
    page.get_by_role("button", name="1", exact=True).click()
    rows.click()
    expect(rows.locator("dt")).to_have_text(["input", "gold", "prediction", "hits (no LM was asked)"])
    expect(rows.locator("dd")).to_have_text(["input 2", "gold 2", "guess 2", "an example → its output"])
