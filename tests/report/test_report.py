import json
import re
import shutil
from statistics import fmean

import pytest

from dagster_project.instance import open_instance
from dagster_project.staleness import out_of_date
from epr_assets.pipeline import checks, promotion
from epr_assets.pipeline.encoders import Encoders
from epr_assets.pipeline.pipeline import Resources
from epr_assets.pipeline.reporting import publish_report
from epr_assets.report import write
from epr_assets.report.contents import Champion, collect
from epr_assets.report.results import results_of
from epr_assets.report.tables import results_text, write_csv
from epr_assets.report.write import PAGE, report_is_current, write_report
from epr_assets.store import Store, Summary
from epr_assets.tracking.registry import Registry
from tests.report.shelf import LM, read_results, verdict
from tests.workspace import copycat_lm, demo_rows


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


def test_the_real_champion_is_marked_and_a_failed_check_stands_beside_the_figure_that_it_affects(project, monkeypatch):
    monkeypatch.setattr(checks, "loss_fell", lambda ctx: checks.Finding(False, ctx.artifact(Encoders).manifest.key))
    resources = Resources.at(project.home)
    shutil.rmtree(project.home.report)
    publish_report(resources)
    page = (project.home.report / PAGE).read_text().partition("<section>")[2]
    served = Registry(resources.mlflow, "own")
    assert re.findall(r">(\w+)</button>\s*<span class=.tag served", page) == [served.method(served.champion())]
    assert re.findall(r"Training: (\w+)/encoders", page) == ["epr", "epr_plus"]


@pytest.mark.slow
def test_the_report_follows_the_champion_through_reindexing_and_a_rollback(ready, monkeypatch):
    def run():
        warnings = ready.json("run")["warnings"]
        return warnings, " ".join((ready.home.report / PAGE).read_text().split())

    def stale():
        with open_instance(ready.home) as instance:
            return list(out_of_date(ready.pipeline("own"), instance))

    with copycat_lm() as server:
        ready.configure({"lm.inference": "chat:copycat", "server.url": server.url})
        ready.configure({"evaluation.baselines": [], "registry.method": "sbert"})
        ready.own(demo_rows(40))
        ready.compute("own", "promotion")
        ready.own(demo_rows(40)[3:])
        monkeypatch.setattr(promotion, "decide", lambda _: promotion.Decision("reindexed", "it was better"))
        _, page = run()
        assert re.search("No row below measures the champion of own: version 3, .*sbert.*1: it was better", page)
        assert 'title="Version' not in page
        assert "have left the file" not in page
        assert stale() == []
        ready.pipeline("own").registry.promote(1)
        assert stale() == ["report"]
        warnings, page = run()
    (removed,) = (warning.partition("promotion: ")[2] for warning in warnings if "have left the file" in warning)
    assert removed in page
    publish_report(Resources.at(ready.home))
    assert removed in (ready.home.report / PAGE).read_text(), "a run of another dataset keeps the warning"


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


def test_the_csv_has_the_date_and_the_interval_of_the_difference(shelf):
    shelf.add("bm25", (1, 0, 0, 0))
    shelf.add("bm25_oracle", (1, 1, 1, 0))
    (row,) = shelf.results("bm25_oracle")
    assert (row["value"], row["oracle"], row["p"], row["date"]) == ("0.75", "True", "0.5", "2026-01-01T01:00:00Z")
    assert float(row["difference_to_bm25_low"]) < 0 < 0.5 < float(row["difference_to_bm25_high"])


def test_the_csv_has_the_columns_of_tests_even_where_none_was_made(shelf):
    shelf.add("bm25")
    (row,) = shelf.results("bm25")
    assert [row[name] for name in ("p", "bm25_used", "p_against_epr", "epr_used")] == [""] * 4


def test_text_that_starts_like_a_formula_stays_text_in_the_csv_and_numbers_stay_numbers(shelf, tmp_path):
    shelf.add("bm25", changed={"lm.inference": [LM | {"model": "=lm"}]})
    assert shelf.results("bm25")[0]["lm"] == "'=lm"
    write_csv(
        tmp_path / "t.csv", [{"a": "+x", "b": -0.5}, {"a": "-rf"}, {"a": "@x", "b": "a=b"}, {"a": "\tx", "b": "\rx"}]
    )
    assert (
        tmp_path / "t.csv"
    ).read_bytes().decode() == "\ufeffa,b\r\n'+x,-0.5\r\n'-rf,\r\n'@x,a=b\r\n'\tx,\"'\rx\"\r\n"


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


def champion_of(evaluation, reason="It won."):
    (result,) = results_of(evaluation)
    return {result.row["dataset"]: Champion(3, result.method, reason, result.conditions)}


def test_the_champions_own_row_is_marked_and_its_predictions_open_first(shelf):
    other = shelf.add("epr", dataset="faq")
    older, newer = shelf.add("epr"), shelf.add("epr", changed={"training.seed": 1})
    shelf.add("epr", changed={"prompt.max_examples": 4})
    shelf.add("epr", changed={"pool": "f" * 16})
    for method in ("bm25", "random", "bm25_oracle"):
        shelf.add(method)
    for served, hour in ((older, "01:00"), (newer, "02:00")):
        champions = champion_of(served)
        assert re.findall(
            r"(\w+) served method.*? 2026-01-01 (\S+)", shelf.tables(champions=champions).replace("bm25 of 2026", "")
        ) == [("epr", hour)]
        assert opens_on(shelf.page(champions=champions)).startswith(f"epr · 2026-01-01 {hour}")
    assert opens_on(shelf.page(champions=champion_of(other))).startswith("bm25 · 2026-01-01 05:00")
    assert "served method" not in shelf.tables()


def test_a_champion_that_is_clearly_worse_is_explained(shelf):
    champions = champion_of(shelf.add("epr", [1] * 10 + [0] * 10), "It ruled out a loss on the holdout.")
    shelf.add("bm25", [1] * 12 + [0] * 8)
    assert "champion is" not in shelf.tables(champions=champions)
    shelf.add("sbert", [1] * 20)
    told = r"clearly worse than sbert here \(-50.0 points.*It ruled out a loss on the holdout.*registry.method = .sbert"
    assert re.search(told, shelf.tables(champions=champions))


def test_warnings_stand_beside_the_figures_that_they_affect(shelf):
    shelf.add("random", inputs_left_out=267)
    faults = ["cut_off", "cut_off", "refused", "too_long"]
    verdicts = [verdict(0, 1), *(verdict(at, 0, fault=fault) for at, fault in enumerate(faults, 1))]
    scores = shelf.write("lm_scores", lambda _: Summary(), dataset="own", reads={}, needs={})
    flat = shelf.add("bm25", above=[scores], verdicts=verdicts, inputs_left_out=267, inputs_in_pool=2)
    tables = shelf.tables(warn=lambda above: ["The scores are flat." for one in above if one.path == scores.path])
    assert re.search(
        r"267 dev inputs were left out.* 2 of 5 dev inputs are in the pool.* random 25.0 .* bm25 20.0 .* 4 of 5 inputs "
        r"got no whole answer: the answer was cut off \(2\); the answer was refused \(1\);.* The scores are flat.",
        tables,
    )
    assert (tables.count("no whole answer"), tables.count("are flat")) == (1, 1)
    assert "267 dev inputs were left out" in results_text(results_of(flat))
    assert [row["inputs_too_long"] for row in shelf.results("bm25") + shelf.results("random")] == ["1", "0"]


def test_causes_are_counted_and_a_gold_is_a_suspect_where_the_lm_and_the_voters_agree_against_it(shelf):
    voters = [["guess 0"] * 10, ["guess 1"] * 10, ["guess 2"] * 9 + ["gold 2"], ["guess 3"] * 6, ["guess 4"] * 10]
    votes = [
        verdict(at, 0, hit_outputs=hits, hit_inputs=hits, confidence=1, answered=False)
        for at, hits in enumerate(voters)
    ]
    shelf.add("vote", verdicts=votes, retriever="bm25")
    own = [{}, {"prediction": "a third"}, {}, {"cause": "not_followed"}, {"fault": "cut_off"}]
    shelf.add("bm25", verdicts=[verdict(at, 0, **changed) for at, changed in enumerate(own)])
    assert (
        "bm25: 5 of 5 missed 2 : no example with the right pattern was shown. Would help most: Add rows that are "
        "worded like those inputs, or try more shots or another retriever. 1 : the gold output is a suspect. 1 : an "
        "example with the right pattern was shown and not followed. 1 : the answer was cut off."
    ) in shelf.tables()
    assert "Skipping the LM where vote is sure" in shelf.tables()


def test_the_top_suspects_are_listed_as_text(shelf):
    row = {"id": "a", "line": 7, "input": "<b>lost card", "output": "top_up", "suggested": "card_lost"}
    shelf.add("vote", tables={"suspects": [row]}, suspects=1200)
    assert re.search(r"may be wrong: 1,200 .* <b>lost card line 7: top_up suggested: card_lost", shelf.tables())


def test_a_method_that_this_release_does_not_have_still_shows(shelf):
    shelf.add("bm25", (0, 0))
    shelf.add("retired", (1, 0))
    assert shelf.results("retired")[0]["difference_to_bm25"] == "0.5"
    assert opens_on(shelf.page()).startswith("retired")


def test_the_advice_follows_the_command_and_an_experiment_leaves_that_of_the_plain_run(shelf):
    def run(better, changed=None, dataset="own"):
        return [shelf.add(method, [method == better] * 20, changed, dataset) for method in ("fixed", "bm25")]

    def advised(**options):
        opening = shelf.page(**options).partition('id="results"')[0]
        return re.findall(r"(?s)The last ([^<]*).*?For (\S+) with (\S+), use <code>(\w+)", opening)

    shelf.page(command=run("fixed", {"lm.inference": [LM | {"model": "<b>lm"}]}, "faq"))
    plain = run("bm25")
    usual = advised(command=plain)
    assert [found[1:] for found in usual] == [("own", "lm", "bm25"), ("faq", "&lt;b&gt;lm", "fixed")]
    assert advised(command=[shelf.add("bm25", [0] * 20, {"retrieval.lowercase": False})], plain=False) == usual
    tried = ("command, with prompt.answer_tokens=6:", "own", "lm", "fixed")
    assert advised(command=run("fixed", {"prompt.answer_tokens": 6}), plain=False) == [usual[0], tried, usual[1]]
    assert advised(command=plain) == advised() == usual


def test_the_report_is_current_for_each_dataset_apart(shelf):
    first = shelf.add("bm25")
    assert not report_is_current(shelf.home, "own")
    shelf.page(command=[first])
    shelf.add("bm25", dataset="faq")
    assert report_is_current(shelf.home, "own", [first.manifest.fingerprint])
    assert not report_is_current(shelf.home, "faq")
    shelf.page(command=[shelf.add("bm25", changed={"prompt.answer_tokens": 6})])
    assert not report_is_current(shelf.home, "own", [first.manifest.fingerprint])


def test_all_counts_share_one_table_and_a_plot_and_each_meets_bm25_with_its_own_count(shelf):
    for method, shots, right in [("bm25", 4, 12), ("bm25", 1, 4), ("epr", 1, 19), ("epr", 4, 20), ("zero_shot", 0, 2)]:
        shelf.add(method, [at < right for at in range(20)], {"prompt.max_examples": shots})
    differences = [float(row["difference_to_bm25"]) for name in ("epr", "zero_shot") for row in shelf.results(name)]
    assert differences == [(19 - 4) / 20, (20 - 12) / 20, (2 - 12) / 20]
    page, tables = shelf.page(), shelf.tables()
    assert (page.count("<section>"), page.count('alt="Accuracy against prompt tokens"')) == (1, 1)
    assert "bm25 with 4 shots" in tables


def test_accuracy_is_split_by_whether_the_pool_has_the_pattern_and_no_input_is_too_long_for_a_lookup(workspace):
    known = [("call bo " + "now " * 2000, "call(bo)"), ("call di", "call(di)"), ("hush", "mute()")]
    workspace.write_table("dev.csv", [*known, ("shut up", "volume(0)")])
    workspace.own([*((f"call n{n}", f"call(n{n})") for n in range(10)), ("hush now", "mute()")], dev="dev.csv")
    workspace.compute("own", "nearest/evaluation", overrides={"holdout.size": 0})
    ((entry,),) = (table.entries for table in collect(Store(workspace.home.artifacts)))
    assert (entry.by_pattern(True), entry.by_pattern(False)) == (
        "33.3 (6.1 to 79.2), n = 3",
        "0.0 (0.0 to 79.3), n = 1",
    )
    assert (sorted(entry.causes.values()), entry.result.prompt_tokens) == (["new_pattern", "not_shown", "outvoted"], 0)
    write_report(workspace.home)
    assert entry.by_pattern(True) in (workspace.home.report / PAGE).read_text()


def test_a_conversation_counts_once_and_calls_have_their_own_figures(workspace):
    def chat(number, town):
        call = {"id": "c", "type": "function", "function": {"name": "book", "arguments": json.dumps({"in": town})}}
        return [
            *({"role": "user", "content": f"hello from guest {'x' * number}"}, {"role": "assistant", "content": "Hi."}),
            *({"role": "user", "content": f"book a room in {town}"}, {"role": "assistant", "tool_calls": [call]}),
        ]

    for name, towns in (("train", dict.fromkeys(range(1, 13), "Oslo")), ("dev", {20: "Oslo", 21: "Rome"})):
        lines = (json.dumps({"messages": chat(*one)}) for one in towns.items())
        (workspace.folder / f"{name}.jsonl").write_text("\n".join(lines))
    workspace.configure({"holdout.size": 0}, own={"train": "train.jsonl", "dev": "dev.jsonl"})
    run, _ = workspace.compute("own", "nearest/evaluation")
    (result,) = run.artifact("nearest/evaluation").results
    figures = [result.row[name] for name in ("metric", "value", "n", "calls_right", "false_calls")]
    assert figures == ["calls", 0.75, 4, 0.5, 0]
    # Wilson's interval for 75% of two independent trials.
    assert (result.row["low"], result.row["high"]) == pytest.approx((0.198, 0.973), abs=0.001)


def test_a_home_without_results_has_a_page_that_says_so(shelf):
    assert "No evaluation is stored yet" in shelf.page()


def test_the_lines_that_prompts_share_are_in_the_page_once(shelf):
    shelf.add("bm25")
    shelf.add("epr")
    assert shelf.page().count("its output") == 1


@pytest.mark.parametrize("edited", ["contents.py", "page/page.js"])
def test_a_report_is_written_again_only_after_its_code_or_template_changes(shelf, tmp_path, monkeypatch, edited):
    code = shutil.copytree(write._CODE, tmp_path / "code")
    monkeypatch.setattr(write, "_CODE", code)
    shelf.add("bm25")

    def written():
        write._code_version.cache_clear()
        return write_report(shelf.home), (shelf.home.report / PAGE).stat().st_mtime_ns

    first = written()
    assert written() == first
    (code / edited).write_text((code / edited).read_text() + "\n")
    assert not set(written()) & set(first)
