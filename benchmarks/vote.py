"""Measures the vote of `epr_plus` on labelled data, with no LM: `python -m benchmarks.vote --help`.

Each command takes CSV files with a header, the input first and the label second. It splits, indexes and certifies with
the functions that a run calls, but keeps the encoder's vectors, so that several trials cost one encoding.
"""

import csv
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from tabulate import tabulate

from epr_assets.console import quiet_libraries
from epr_assets.data.splits import cut_calibration, cut_holdout, group_of, grouped, sample_pool, unseen
from epr_assets.evaluation.statistics import in_percent
from epr_assets.report.plots import plotting
from epr_assets.runtime.bm25 import LexicalSearcher
from epr_assets.runtime.dense import DenseSearcher, Vectors
from epr_assets.runtime.edits import Base, EditedPool
from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import Searcher
from epr_assets.runtime.vote import DEPTH, VOTERS, Certificate, Vote, count_votes
from epr_assets.settings import Settings
from epr_assets.training.certificate import calibrate
from epr_assets.training.classes import build_searcher, find_suspects
from epr_assets.training.encoders.dual_encoder import SharedEncoder
from epr_assets.training.language import choose_encoder

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class CachedEncoder:
    """The untrained encoder that a run would choose for these rows. It encodes each text once."""

    kind = SharedEncoder.kind

    def __init__(self, rows: Sequence[Example]) -> None:
        self.name, self._vectors = choose_encoder(rows).name, dict[str, Vectors]()
        self._model = SharedEncoder.pretrained(self.name, None, Settings().training.max_tokens)

    def embed_pool(self, examples: Sequence[Example]) -> Vectors:
        if new := [one for one in examples if one.input_text not in self._vectors]:
            self._vectors.update(zip((one.input_text for one in new), self._model.embed_pool(new), strict=True))
        return np.stack([self._vectors[one.input_text] for one in examples])

    embed_queries = embed_pool


def read(path: Path) -> list[Example]:
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))[1:]
    return grouped([Example(text.strip(), label, line=line) for line, (text, label) in enumerate(rows, 2)])


def split(train: list[Example], certify: bool = False) -> tuple[list[Example], list[Example]]:
    """Return the pool and the calibration rows of a run at the default settings."""
    rest, calibration = cut_calibration(train, certify)
    return sample_pool(cut_holdout(rest, Settings().holdout.size, True)[0], "all"), calibration


def epr_plus(pool: list[Example], encoder: CachedEncoder) -> Searcher:
    return build_searcher(pool, encoder, encoder.embed_pool(pool))[0]


def votes(searcher: Searcher, rows: Sequence[Example], depth: int = DEPTH) -> list[Vote | None]:
    return [count_votes(row.as_query(), searcher.top(row.as_query(), depth)) for row in rows]


def voted(searcher: Searcher, rows: Sequence[Example]) -> list[str]:
    return [vote.output if vote else "" for vote in votes(searcher, rows, VOTERS)]


def share(marks: Sequence[bool], rows: Sequence[Example]) -> str:
    return in_percent(list(map(float, marks)), list(map(group_of, rows))) if rows else ""


def linear_svm(pool: Sequence[Example], dev: Sequence[Example]) -> list[str]:
    """TF-IDF of words, word pairs and runs of 2 to 5 characters, with scikit-learn's defaults otherwise."""
    terms = TfidfVectorizer(ngram_range=(1, 2)), TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5))
    model = make_pipeline(make_union(*terms), LinearSVC(random_state=0))
    return list(model.fit([row.input for row in pool], [row.output for row in pool]).predict([r.input for r in dev]))


def setfit(pool: Sequence[Example], dev: Sequence[Example], encoder: str, steps: int) -> list[str]:
    from tempfile import TemporaryDirectory

    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    data = Dataset.from_dict({"text": [row.input for row in pool], "label": [row.output for row in pool]})
    model = SetFitModel.from_pretrained(encoder)
    with TemporaryDirectory() as folder:
        arguments = TrainingArguments(folder, max_steps=steps, num_iterations=1, save_strategy="no", report_to="none")
        Trainer(model, arguments, train_dataset=data).train()
    return list(model.predict([row.input for row in dev]))


@click.group()
def main() -> None:
    quiet_libraries()


@main.command()
@click.argument("train", type=FILE)
@click.argument("dev", type=FILE)
@click.option("--wrong", default=0.0, help="Share of the training labels to replace by another, at random.")
@click.option("--setfit-steps", default=0, help="Also train SetFit for this many steps. It must be installed.")
def rivals(train: Path, dev: Path, wrong: float, setfit_steps: int) -> None:
    """Set the vote beside other classifiers that need no LM."""
    rows, rng = read(train), random.Random(0)
    labels, planted = sorted({row.output for row in rows}), rng.sample(range(len(rows)), round(wrong * len(rows)))
    for at in planted:
        rows[at] = replace(rows[at], output=rng.choice([label for label in labels if label != rows[at].output]))
    pool, asked, encoder = split(rows)[0], unseen(read(dev), rows), CachedEncoder(rows)
    encoder.embed_queries(asked)
    answers = {
        "vote of epr_plus": voted(epr_plus(pool, encoder), asked),
        "vote of sbert": voted(DenseSearcher.build(pool, encoder), asked),
        "vote of bm25": voted(LexicalSearcher(pool, True, True), asked),
        "TF-IDF, linear SVM": linear_svm(pool, asked),
    } | ({"SetFit": setfit(pool, asked, encoder.name, setfit_steps)} if setfit_steps else {})
    table = [
        [name, share([answer == row.output for answer, row in zip(given, asked, strict=True)], asked), len(asked)]
        for name, given in answers.items()
    ]
    click.echo(f"{encoder.name}, a pool of {len(pool):,}\n{tabulate(table, ['method', 'right %', 'n'], 'github')}")
    if planted:
        listed, errors = [suspect.example.line for suspect in find_suspects(rows)], [rows[at] for at in planted]
        first = set(listed[: len(planted)])
        found = share([row.line in first for row in errors], errors)
        click.echo(f"Of {len(listed):,} suspects, the first {len(planted):,} hold {found}% of the planted errors.")


@main.command()
@click.argument("train", type=FILE)
@click.argument("dev", type=FILE)
@click.option("--max-error", default=0.02)
@click.option("--unlike", type=FILE, help="Inputs that match no label, all of which should go to the LM.")
def skip(train: Path, dev: Path, max_error: float, unlike: Path | None) -> None:
    """Certify the vote, and measure how many inputs skip the LM, and at what error."""
    rows = read(train)
    (pool, held_out), encoder = split(rows, certify=True), CachedEncoder(rows)
    files = {dev.name: unseen(read(dev), rows)} | ({unlike.name: read(unlike)} if unlike else {})
    encoder.embed_queries([*held_out, *(row for asked in files.values() for row in asked)])
    calibration, table = calibrate(searcher := epr_plus(pool, encoder), held_out, max_error), []
    for name, asked in files.items():
        cast = votes(searcher, asked)
        skips = list(map(calibration.certificate.accepts, cast))
        answered = [(row, vote) for row, vote, skipped in zip(asked, cast, skips, strict=True) if skipped and vote]
        error = share([vote.output != row.output for row, vote in answered], [row for row, _ in answered])
        table.append([name, len(asked), share(skips, asked), error])
    click.echo(f"{calibration}\n{tabulate(table, ['file', 'n', 'skip the LM %', 'of those wrong %'], 'github')}")


@main.command()
@click.argument("train", type=FILE)
@click.argument("dev", type=FILE)
@click.option("--max-error", default=0.05)
@click.option("--plot", type=click.Path(path_type=Path), default="docs/stream.png")
def stream(train: Path, dev: Path, max_error: float, plot: Path) -> None:
    """Replay TRAIN as a stream: start from 5 rows a label, correct each wrong vote, and retrain every 2,000 requests.

    The threshold is certified on the calibration rows, which stay out of the stream. They stand for requests that were
    checked at random: the corrections alone are all hard cases, and would certify nothing.
    """
    rows = read(train)
    (arriving, held_out), asked, encoder = split(rows, certify=True), unseen(read(dev), rows), CachedEncoder(rows)
    encoder.embed_pool(rows + asked)
    labels = sorted({row.output for row in rows})
    start = [row for label in labels for row in [one for one in arriving if one.output == label][:5]]
    requests, table = [row for row in arriving if row not in start], []
    for name, build in (("epr_plus", epr_plus), ("sbert", DenseSearcher.build)):
        pool = list(start)
        for seen in [*range(0, len(requests), 2000), len(requests)]:
            searcher = build(list(pool), encoder)
            certificate: Certificate = calibrate(searcher, held_out, max_error).certificate
            cast = votes(searcher, asked)
            right = [bool(vote and vote.output == row.output) for vote, row in zip(cast, asked, strict=True)]
            calls = [not certificate.accepts(vote) for vote in cast]
            table.append([name, seen, len(pool) - len(start), share(right, asked), share(calls, asked)])
            served = EditedPool(Base(searcher))
            for row in requests[seen : seen + 2000]:
                vote = count_votes(row.as_query(), served.search([row.as_query()], VOTERS, 0)[0])
                if not vote or vote.output != row.output:
                    pool.append(replace(row, line=0))
                    served = served.edited([], pool[-1:])
    click.echo(tabulate(table, ["method", "requests", "corrections", "vote right %", "LM calls %"], "github"))
    with plotting(plot, f"{dev.parent.name}, n = {len(asked):,}, vote.max_error = {max_error:g}") as axes:
        for name, colour in (("epr_plus", "C0"), ("sbert", "C1")):
            points = [[row[2], *(float(cell.split()[0]) for cell in row[3:])] for row in table if row[0] == name]
            corrections, accuracy, lm_calls = zip(*points, strict=True)
            axes.plot(corrections, accuracy, f"{colour}o-", label=f"{name}: vote right")
            axes.plot(corrections, lm_calls, f"{colour}o--", label=f"{name}: LM calls")
        axes.set(xlabel="corrections made", ylabel="% of dev inputs", ylim=(0, 102))
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


if __name__ == "__main__":
    main()
