import csv

import pytest
from playwright.sync_api import expect

from epr_assets.report.results import results_of
from epr_assets.report.write import write_report
from tests.workspace import copycat_lm, demo_rows

HOSTILE = "</script><script>document.title = 'run'</script><img src=x onerror=\"document.title = 'run'\">"


@pytest.fixture
def report(workspace):
    """Of four dev examples, BM25's top hit has the right output for three."""
    workspace.write_table(
        "dev.csv", [("job1", "label1"), ("job2", "label2"), (f"job3 {HOSTILE}", "label3"), ("job4", HOSTILE)]
    )
    workspace.own([(f"job{n % 5} case{n}", f"label{n % 5}") for n in range(40)], dev="dev.csv")
    with copycat_lm() as server:
        workspace.configure({"lm.inference": "chat:copycat", "server.url": server.url})
        workspace.compute("own", "epr/side_by_side", "epr/copying", "epr/embedding_map", "bm25_oracle/evaluation")
    write_report(workspace.home)
    return workspace.home.report


def test_the_csv_has_every_result_with_its_paired_test(report):
    with (report / "results.csv").open(encoding="utf-8-sig") as file:
        rows = {row["method"]: row for row in csv.DictReader(file)}
    assert list(rows) == ["bm25", "epr", "bm25_oracle"]
    assert (rows["bm25"]["value"], rows["bm25"]["n"], rows["bm25_oracle"]["oracle"]) == ("0.75", "4", "True")
    assert float(rows["epr"]["difference_to_bm25"]) == float(rows["epr"]["value"]) - 0.75


def test_a_plain_run_of_epr_plus_shows_its_training_and_where_it_differs_from_bm25(workspace):
    workspace.own(demo_rows(80), default_method="epr_plus")
    with copycat_lm() as server:
        workspace.configure({"lm.inference": "chat:copycat", "server.url": server.url, "evaluation.metric": "f1"})
        workspace.epr("run")
    run = workspace.pipeline("own")
    ours, theirs = (results_of(run.artifact(f"{name}/evaluation"))[0].verdicts() for name in ("epr_plus", "bm25"))
    losses = [mine for mine, other in zip(ours, theirs, strict=True) if mine["score"] < other["score"]]
    page = (workspace.home.report / "report.html").read_text()
    for shown in ("Analyses of epr_plus", "Training loss by step", "t-SNE map", f"does worse: {len(losses)}."):
        assert shown in page
    assert f'<dt>epr_plus</dt><dd class="wrong">{losses[0]["prediction"]}</dd>' in page


def test_a_name_that_starts_like_a_formula_stays_text_in_the_csv(workspace, tiny_lm):
    (workspace.folder / "=lm").symlink_to(tiny_lm)
    workspace.compute("demo", "bm25/evaluation", overrides={"lm.scoring": "=lm"})
    write_report(workspace.home)
    assert ",'=lm," in (workspace.home.report / "results.csv").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("width", [1300, 380])
def test_the_page_filters_errors_fits_its_window_and_keeps_text_as_text(report, browser, width):
    with browser.new_page(viewport={"width": width, "height": 800}) as page:
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((report / "report.html").as_uri())
        expect(page.locator("#rows > details")).to_have_count(4)
        page.get_by_label("Errors only").check()
        expect(page.locator("#rows > details")).to_have_count(1)
        page.locator("#rows summary").click()
        expect(page.locator("#rows dd").first).to_have_text(HOSTILE)
        expect(page.locator("#rows dd").last).to_contain_text("assistant: label4")
        page.get_by_label("Errors only").uncheck()
        page.get_by_label("Search").fill("LABEL2")
        expect(page.locator("#rows > details")).to_have_count(1)
        page.get_by_text("Analyses of epr").click()
        expect(page.get_by_alt_text("t-SNE map of the pool")).to_be_visible()
        assert page.title() == "EPR Assets report"
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert [url for url in fetched if not url.startswith("data:")] == [page.url]
