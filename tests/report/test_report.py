import re
import shutil
from statistics import fmean

import pytest

from epr_assets.report import write
from epr_assets.report.contents import collect
from epr_assets.report.results import results_of
from epr_assets.report.write import PAGE, write_report
from epr_assets.store import Store
from tests.report.shelf import LM, read_results, verdict


def opens_on(page):
    return re.search(r"<option [^>]* selected>(.*?)</option>", page)[1]


def scores(project, method):
    return [row["score"] for row in results_of(project.pipeline("own").artifact(f"{method}/evaluation"))[0].verdicts()]


def test_results_of_a_real_project_are_paired_like_with_like(project):
    write_report(project.home)
    rows = read_results(project.home)
    assert [(row["method"], row["variant"]) for row in rows] == [
        ("bm25", "prompt.answer_tokens=6"),
        ("random", "prompt.answer_tokens=12"),
        ("bm25", "prompt.answer_tokens=12, retrieval.lowercase=False"),
        ("bm25", "prompt.answer_tokens=12, retrieval.lowercase=True"),
        ("epr", "prompt.answer_tokens=12"),
        ("epr_plus", "prompt.answer_tokens=12"),
    ]
    assert rows[-1]["bm25_used"].endswith("retrieval.lowercase=True")
    for rival in ("bm25", "epr"):
        difference = fmean(scores(project, "epr_plus")) - fmean(scores(project, rival))
        assert float(rows[-1][f"difference_to_{rival}"]) == pytest.approx(difference)


def test_a_plain_run_of_epr_plus_shows_its_training_and_where_it_differs_from_bm25(project):
    write_report(project.home)
    run = project.pipeline("own")
    ours, theirs = (results_of(run.artifact(f"{name}/evaluation"))[0].verdicts() for name in ("epr_plus", "bm25"))
    losses = [mine for mine, other in zip(ours, theirs, strict=True) if mine["score"] < other["score"]]
    page = (project.home.report / PAGE).read_text()
    for shown in ("Analyses of epr_plus", "Training loss by step", "t-SNE map", f"does worse: {len(losses)}."):
        assert shown in page
    wins = [mine for mine, other in zip(ours, theirs, strict=True) if mine["score"] > other["score"]]
    first = {mark: rows[0] for mark, rows in (("right", wins), ("wrong", losses)) if rows}
    assert first
    for mark, row in first.items():
        assert f'<dt>epr_plus</dt><dd class="{mark}">{row["prediction"]}</dd>' in page


def test_the_csv_keeps_its_first_columns_and_has_the_date_and_the_interval_of_the_difference(shelf):
    shelf.add("bm25", (1, 0, 0, 0))
    shelf.add("bm25_oracle", (1, 1, 1, 0))
    (row,) = shelf.results("bm25_oracle")
    assert ",".join(row).startswith(
        "dataset,method,lm,scoring_lm,max_examples,profile,split,metric,value,low,high,n,"
        "oracle,difference_to_bm25,p,variant,pool,answered,"
    )
    assert (row["value"], row["oracle"], row["p"], row["date"]) == ("0.75", "True", "0.5", "2026-01-01T01:00:00Z")
    assert float(row["difference_to_bm25_low"]) < 0 < 0.5 < float(row["difference_to_bm25_high"])


def test_a_name_that_starts_like_a_formula_stays_text_in_the_csv(shelf):
    shelf.add("bm25", changed={"lm.inference": [LM | {"model": "=lm"}]})
    assert shelf.results("bm25")[0]["lm"] == "'=lm"


def test_old_and_new_results_have_dates_and_labels_of_their_own(shelf):
    shelf.add("bm25")
    shelf.add("bm25", changed={"pool": "f" * 16})
    assert re.findall(r"<option [^>]*>(.*?)</option>", shelf.page()) == [
        "bm25 · 2026-01-01 01:00 UTC · own · dev · lm · n = 4 · pool=ffffffff",
        "bm25 · 2026-01-01 00:00 UTC · own · dev · lm · n = 4 · pool=bbbbbbbb",
    ]
    assert re.findall(r"pool=\w+|2026\S+ \S+", shelf.tables()) == [
        *("pool=ffffffff", "2026-01-01 01:00"),
        *("pool=bbbbbbbb", "2026-01-01 00:00"),
    ]


@pytest.mark.parametrize(
    ("served", "opening"),
    [
        ({"own": "epr", "faq": "epr"}, "epr · 2026-01-01 02:00"),
        ({"faq": "epr"}, "bm25 · 2026-01-01 03:00"),
        ({"own": "sbert"}, "bm25 · 2026-01-01 03:00"),
        ({}, "bm25 · 2026-01-01 03:00"),
    ],
)
def test_the_predictions_open_on_the_newest_result_of_the_served_method(shelf, served, opening):
    shelf.add("epr", dataset="faq")
    shelf.add("epr")
    shelf.add("epr", changed={"training.seed": 1})
    for method in ("bm25", "random", "bm25_oracle"):
        shelf.add(method)
    assert opens_on(shelf.page(served)).startswith(opening)


def test_the_mark_of_the_served_method_follows_the_champion(shelf):
    shelf.add("bm25")
    shelf.add("epr")
    for served in ({"own": "epr"}, {"own": "bm25"}, {}):
        assert re.findall(r"(\w+) served method", shelf.tables(served)) == list(served.values())


def test_inputs_that_were_too_long_are_counted_for_each_lm(shelf):
    shelf.add("random")
    assert "too long" not in shelf.tables()
    verdicts = [verdict(0, 1), verdict(1, 0) | {"prediction": "", "prompt": ""}]
    shelf.add("bm25", changed={"lm.inference": [LM, LM | {"model": "other"}]}, verdicts=verdicts)
    assert shelf.tables().count("1 of 2 inputs too long for the prompt, counted as wrong") == 2
    assert [row["inputs_too_long"] for row in shelf.results("bm25") + shelf.results("random")] == ["1", "1", "0"]


def test_a_method_that_this_release_does_not_have_still_shows(shelf):
    shelf.add("bm25", (0, 0))
    shelf.add("retired", (1, 0))
    assert shelf.results("retired")[0]["difference_to_bm25"] == "0.5"
    assert opens_on(shelf.page()).startswith("retired")


def test_the_page_opens_with_the_advice_from_each_datasets_latest_table_that_offers_a_choice(shelf):
    for dataset, lm, better in (("own", "old", "fixed"), ("own", "<b>lm", "bm25"), ("faq", "lm", "fixed")):
        for method in ("fixed", "bm25"):
            shelf.add(method, [method == better] * 20, {"lm.inference": [LM | {"model": lm}]}, dataset)
    shelf.add("bm25_oracle", changed={"pool": "f" * 16})
    opening = shelf.page().partition('id="results"')[0]
    assert re.findall(r"For (\S+) with (\S+), use <code>(\w+)", opening) == [
        ("own", "&lt;b&gt;lm", "bm25"),
        ("faq", "lm", "fixed"),
    ]


def test_all_counts_share_one_table_and_a_plot_and_each_meets_bm25_with_its_own_count(shelf):
    for method, shots, right in [("bm25", 4, 12), ("bm25", 1, 4), ("epr", 1, 19), ("epr", 4, 20), ("zero_shot", 0, 2)]:
        shelf.add(method, [at < right for at in range(20)], {"prompt.max_examples": shots})
    differences = [float(row["difference_to_bm25"]) for name in ("epr", "zero_shot") for row in shelf.results(name)]
    assert differences == [(19 - 4) / 20, (20 - 12) / 20, (2 - 12) / 20]
    page, tables = shelf.page(), shelf.tables()
    assert (page.count("<section>"), page.count('alt="Accuracy against prompt tokens"')) == (1, 1)
    assert "bm25 with 4 shots" in tables
    assert "best: 4 for bm25, 1 for epr." in tables


def test_accuracy_is_split_by_whether_the_pool_has_the_pattern_and_no_input_is_too_long_for_a_lookup(workspace):
    known = [("call bo " + "now " * 2000, "call(bo)"), ("call di", "call(di)"), ("hush", "mute()")]
    workspace.write_table("dev.csv", [*known, ("shut up", "volume(0)")])
    workspace.own([*((f"call n{n}", f"call(n{n})") for n in range(10)), ("hush now", "mute()")], dev="dev.csv")
    workspace.compute("own", "nearest/evaluation", overrides={"holdout.size": 0})
    ((entry,),) = (group.entries for group in collect(Store(workspace.home.artifacts)))
    assert [(figure.value, figure.n) for figure in entry.by_pattern] == [(1 / 3, 3), (0, 1)]
    assert (entry.too_long, entry.result.prompt_tokens) == ([], 0)
    write_report(workspace.home)
    assert re.search(r"33\.3</strong> <small>[^<]*n&nbsp;=&nbsp;3", (workspace.home.report / PAGE).read_text())


def test_a_home_without_results_has_a_page_that_says_so(shelf):
    assert "No evaluation is stored yet" in shelf.page()


def test_the_lines_that_prompts_share_are_in_the_page_once(shelf):
    shelf.add("bm25")
    shelf.add("epr")
    assert shelf.page().count("its output") == 1


@pytest.mark.parametrize("edited", ["contents.py", "page/page.js", "page/results.html"])
def test_a_report_is_written_again_only_after_its_code_or_template_changes(shelf, tmp_path, monkeypatch, edited):
    code = shutil.copytree(write._CODE, tmp_path / "code")
    monkeypatch.setattr(write, "_CODE", code)
    monkeypatch.setattr(write, "_TEMPLATES", code / "page")

    def written():
        return write_report(shelf.home), (shelf.home.report / PAGE).stat().st_mtime_ns

    first = written()
    assert written() == first
    (code / edited).write_text((code / edited).read_text() + "\n")
    assert not set(written()) & set(first)
