"""The `promotion` asset: whether a new version takes over the `champion` alias."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

from epr_assets import hashing
from epr_assets.evaluation.statistics import interval
from epr_assets.lm.models import served_api
from epr_assets.methods.method import SearchMethod
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Step, Work
from epr_assets.serving.example import Example
from epr_assets.serving.packing import Packer
from epr_assets.serving.searcher import Searcher
from epr_assets.steps.evaluation import metric_of, metric_reads
from epr_assets.steps.predictions import typical_prompts
from epr_assets.steps.prompts import make_packer
from epr_assets.store.store import Summary
from epr_assets.tracking.registry import Registry, model_name
from epr_assets.tracking.runs import track


def _terms(run: Pipeline) -> str:
    """What is judged, and how."""
    lm = run.models.identity(run.settings.inference_lms[0])
    return hashing.fingerprint(run.fingerprint("registered_model"), lm, metric_reads(run))


def _is_experiment(run: Pipeline) -> bool:
    own = run.project.settings(run.dataset)
    if own == run.settings:
        return False
    # Names are compared first, so that a model which this run does not use is never looked up.
    keys = ("profile", "registry.method", "training.encoder", "lm.scoring")
    if own.pick(*keys) != run.settings.pick(*keys) or own.inference_lms[0] != run.settings.inference_lms[0]:
        return True
    # Overrides that leave the model and its judging alone, such as evaluation.size, make no experiment.
    with closing(Pipeline(run.project, run.dataset, own, run.home, run.steps)) as plain:
        return _terms(plain) != _terms(run)


def _reads(run: Pipeline) -> dict[str, object]:
    terms = _terms(run)
    if _is_experiment(run):
        return {"terms": terms, "experiment": True}
    # Going back to earlier data is a change too, so each decision under new terms opens a new round.
    decided = [found.manifest.reads for found in run.store.stored(run.dataset, "promotion")]
    last = max((reads for reads in decided if not reads["experiment"]), key=lambda reads: reads["round"], default=None)
    round_ = last["round"] + (last["terms"] != terms) if last else 1
    return {"terms": terms, "experiment": False, "round": round_}


def _answer(run: Pipeline, holdout: Sequence[Example], searcher: Searcher, packer: Packer) -> list[float]:
    name, metric = run.settings.inference_lms[0], metric_of(run)
    packer = replace(packer, chat=served_api(name) == "chat")
    queries = [example.as_query() for example in holdout]
    prompts = [packer.render(packer.choose(partial(searcher.top, query), query), query) for query in queries]
    with run.models.lm(name) as lm:
        answers = lm.generate(prompts, packer.answer_tokens, packer.template.stop)
    return [
        float(metric.judge(example.input, example.output, packer.template.read(answer)))
        for example, answer in zip(holdout, answers, strict=True)
    ]


def _contest(run: Pipeline, method: SearchMethod, version: int, champion: int, summary: Summary) -> tuple[int, str]:
    """The winner on the holdout, and why."""
    registry, name = Registry(run.tracking), model_name(run.dataset)
    served, served_packer = registry.load(f"models:/{name}/{champion}")
    known = {example.input for example in served.pool}
    holdout = [example for example in run.data.holdout if example.input not in known]
    if not holdout:
        return champion, f"Version {champion} stays champion: there is no holdout that is new to it."

    def judge(contender: str, searcher: Searcher, packer: Packer) -> float:
        scores = _answer(run, holdout, searcher, packer)
        value, (low, high) = fmean(scores), interval(scores)
        summary.values |= {f"holdout_{contender}": value, "holdout_n": len(scores)}
        row = {"contender": contender, "value": value, "low": low, "high": high, "n": len(scores)}
        summary.tables.setdefault("holdout", []).append(row)
        return value

    bar, packer = judge("champion", served, served_packer), make_packer(run, run.settings.inference_lms[0])
    figures = f"against {bar:.1%} on the holdout (n = {len(holdout)})"
    if (value := judge("challenger", method.searcher(run), packer)) >= bar:
        return version, f"Version {version} replaces {champion} as champion: {value:.1%} {figures}."
    if set(served.pool) != set(run.data.pool):
        refreshed = served.over(run.data.pool)
        if (again := judge("reindexed", refreshed, packer)) >= bar:
            fingerprint = hashing.fingerprint(run.fingerprint("registered_model"), "reindexed", champion)
            run_id = track(run, method.name, ["registered_model"]).run_id
            made = registry.register(name, fingerprint, run_id, lambda: (refreshed, packer), f"{champion} reindexed")
            return made, (
                f"Version {version} lost with {value:.1%}. Version {made}, which is {champion} over today's pool, "
                f"becomes champion: {again:.1%} {figures}."
            )
    return champion, f"Version {champion} stays champion: version {version} has {value:.1%} {figures}."


def promotion_step(method: SearchMethod) -> Step:
    def build(run: Pipeline, folder: Path) -> Summary:
        registry, name, summary = Registry(run.tracking), model_name(run.dataset), Summary()
        version, champion = int(run.artifact("registered_model").summary.values["version"]), registry.champion(name)
        winner: int | None
        if champion == version:
            winner, decision = champion, f"Version {version} is the champion."
        elif run.identity("promotion").reads["experiment"]:
            winner, decision = champion, f"Version {version} is not promoted: its settings are not those of epr.toml."
        elif champion is None:
            winner, decision = version, f"Version {version} becomes champion: there was none."
        else:
            winner, decision = _contest(run, method, version, champion, summary)
        registry.annotate(name, version, decision)
        if winner is not None and winner != champion:
            registry.promote(name, winner)
        summary.values |= {"decision": decision, "promoted": int(winner != champion)}
        return summary

    def work(run: Pipeline) -> list[Work]:
        if run.identity("promotion").reads["experiment"] or not run.store.stored(run.dataset, "registered_model"):
            return []
        like = typical_prompts(run, run.settings.prompt.max_examples)
        return [Work(run.settings.inference_lms[0], "answers", 3 * len(run.data.holdout), like, exact=False)]

    return Step(
        "promotion",
        "Makes the new version the champion, unless it does worse on the holdout or comes from an experiment.",
        build,
        needs=("registered_model",),
        reads=_reads,
        method=method.name,
        uses_models=True,
        work=work,
    )
