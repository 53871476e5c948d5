"""The rows, the template and the metric that a run takes from its dataset.

Rows are recorded by their content, and not by their file or by the settings that select them. So a reordered file
makes nothing stale, and neither does a `data.pool_size` that is raised beyond the file's size.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from epr_assets import hashing
from epr_assets.data.conversations import with_setups
from epr_assets.data.dataset import Rows, Split
from epr_assets.data.own import OwnDataset
from epr_assets.data.splits import cut_calibration, cut_holdout, grouped, sample_for_evaluation, sample_pool, unseen
from epr_assets.errors import EprError
from epr_assets.evaluation.metrics import Metric, find_metric
from epr_assets.reads.context import Context, Environment, Resolved
from epr_assets.runtime.corrections import Corrections
from epr_assets.runtime.example import Example, request_json
from epr_assets.runtime.template import Template


def content_hash(examples: Iterable[Example]) -> str:
    return hashing.fingerprint([example.id for example in examples])


def evaluated_hash(examples: Iterable[Example]) -> str:
    """Hash examples with their logged requests, which hold more than their ids cover."""
    return hashing.fingerprint([example.id + request_json(example) for example in examples])


class TrainingData:
    """The training rows, split into the pool, which is retrieved from, and the holdout, which tunes and judges.

    Where `vote.max_error` is set, the calibration rows are cut off first. They train nothing and choose nothing.
    """

    def __init__(self, ctx: Context, environment: Environment) -> None:
        self._settings, self._environment = ctx.settings.data, environment
        self.dataset, self.own = environment.dataset, environment.own_data
        self.rows = self.read("train")
        rest, self.calibration = cut_calibration(self.rows.examples, ctx.settings.vote.max_error is not None)
        rest, self.holdout, self._held = cut_holdout(rest, ctx.settings.holdout.size, self._settings.merge_repeats)
        self.pool = sample_pool(rest, self._settings.pool_size)

    def read(self, split: Split) -> Rows:
        """Read a split. In a user's data, near-copies get a group; the benchmarks keep their published rows apart."""
        rows = self.dataset.read(split, self._settings, self._environment.home.downloads)
        return replace(rows, examples=grouped(rows.examples)) if self.own else rows

    @cached_property
    def cut_dev(self) -> list[Example]:
        """The rows of the training file that serve as dev examples, where there is no dev file."""
        return self.read("dev").examples if self.dataset.dev_is_cut_from_train else []

    @property
    def whole_file(self) -> list[Example]:
        return self.rows.examples + self.cut_dev

    @cached_property
    def set_aside(self) -> list[Example]:
        """The rows of the training file that the splits keep out of the pool, each once."""
        rows = {replace(row, occurrence=0) for row in self._held + self.calibration + self.cut_dev}
        return sorted(rows.difference(self.pool), key=lambda row: row.id)

    def record(self) -> dict[str, object]:
        return {"pool": content_hash(self.pool), "holdout": evaluated_hash(self.holdout + self.calibration)}


TRAINING_DATA = Resolved(
    reads=["data.pool_size", "data.merge_repeats", "data.mask", "data.demo_rows", "holdout.size", "vote.max_error"],
    make=TrainingData,
    record=TrainingData.record,
)


class TrainingFile:
    """Tells which of an earlier version's rows are still in the user's training file."""

    def __init__(self, ctx: Context, environment: Environment) -> None:
        # A built-in dataset has no file to delete from, and a run may ask the demo for fewer rows.
        self._own, dataset = environment.own_data, environment.dataset
        self._corrections = dataset.corrections if isinstance(dataset, OwnDataset) else Corrections()
        self.rows = set(ctx[TRAINING_DATA].whole_file if self._own else [])

    def kept(self, rows: Iterable[Example]) -> list[Example]:
        """Return the rows that are in the file unchanged."""
        return [row for row in rows if not self._own or replace(row, occurrence=0) in self.rows]

    def count_lost_and_changed(self, rows: Iterable[Example]) -> tuple[int, int]:
        """Count the rows whose input has left the file, and those whose output differs. `epr correct` does neither."""
        inputs, pairs = {row.input for row in self.rows}, {(row.input, row.output) for row in self.rows}
        gone = [row for row in rows if self._own and (row.input, row.output) not in pairs]
        still_asked = [row.input in inputs for row in gone if not self._corrections.hides(row)]
        return still_asked.count(False), still_asked.count(True)


TRAINING_FILE = Resolved(
    reads=[TRAINING_DATA],
    make=TrainingFile,
    record=lambda file: {"training_file": hashing.fingerprint(sorted(row.id for row in file.rows))},
)


@dataclass(frozen=True)
class EvaluationData:
    """The sample of one split that every method answers."""

    split: str
    examples: list[Example]
    origin: str
    left_out: int
    """Rows of the split that were not sampled from, because their input is also in the training rows."""
    available: int
    """How many examples a sample of any size could hold."""
    leaderboard: list[str]
    """For BREAK's test split, every input in the file's order, as its leaderboard takes them."""

    def record(self) -> dict[str, object]:
        sampled = [evaluated_hash(self.examples), self.left_out, self.available, self.leaderboard]
        return {"evaluation_set": hashing.fingerprint(sampled), "evaluation.split": self.split}


def _evaluation_data(ctx: Context, environment: Environment) -> EvaluationData:
    data, split, size = ctx[TRAINING_DATA], ctx.settings.evaluation.split, ctx.settings.evaluation.size
    if split != "holdout":
        rows = data.read(split)
    elif data.holdout:
        rows = Rows(data.holdout, f"{len(data.holdout):,} rows held out of {data.rows.origin}")
    else:
        raise EprError("There is no holdout to evaluate on. Raise holdout.size, or use evaluation.split=dev.")
    trained_on = data.pool if split == "holdout" else data.rows.examples
    # A file that is its own dev set has no new input. It is evaluated whole, and `inputs_not_in_pool` warns.
    new = (unseen(rows.examples, trained_on) if data.own else None) or rows.examples
    every = sample_for_evaluation(new, "all", ctx.settings.data.merge_repeats)
    examples = [one.with_gold() for one in (every if size == "all" else every[:size])]
    leaderboard = [row.input for row in rows.examples] if data.dataset.numbered_steps and split == "test" else []
    return EvaluationData(split, examples, rows.origin, len(rows.examples) - len(new), len(every), leaderboard)


EVALUATION_DATA = Resolved(
    reads=[TRAINING_DATA, "evaluation.split", "evaluation.size", "data.merge_repeats"],
    make=_evaluation_data,
    record=EvaluationData.record,
)


def _template(ctx: Context, environment: Environment) -> Template:
    """Return the user's template, or else one that suits every row that may be served."""
    data, prompt, dataset = ctx[TRAINING_DATA], ctx.settings.prompt, environment.dataset
    suited = Template.suited_to(data.pool + data.set_aside, prompt.template, "", dataset.numbered_steps)
    template, instruction = with_setups(replace(suited, mask=dataset.masked), dataset.setups), prompt.instruction
    return template if instruction is None else template.instructed(lambda *_: instruction)


def _record_template(template: Template) -> dict[str, object]:
    """Records reach MLflow and the report, so the scopes' own instructions and tools are only hashed."""
    fields = template.as_json() | {"scopes": template.scopes and hashing.fingerprint(template.scopes)}
    always = ("pattern", "instruction", "numbered_steps")
    return {"template": {name: value for name, value in fields.items() if value or name in always}}


TEMPLATE = Resolved([TRAINING_DATA, "prompt.template", "prompt.instruction"], _template, _record_template)


def _metric(ctx: Context, environment: Environment) -> Metric:
    """Return the metric that the settings name, or else the dataset's own."""
    settings, dataset = ctx.settings.evaluation, environment.dataset
    return find_metric(
        settings.metric or dataset.metric(settings.split),
        environment.project_folder,
        dataset.numbered_steps,
        benchmark=not environment.own_data,
    )


METRIC = Resolved(
    reads=["evaluation.metric", "evaluation.split"],
    make=_metric,
    record=lambda metric: {"evaluation.metric": [metric.name, metric.source]},
)
