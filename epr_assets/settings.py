"""Every setting, in one nested model. The field `size` of the section `holdout` is the key `holdout.size`.

The defaults are those of the `quick` profile, and a field's docstring is its description in the manual and in Dagster.
"""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)
from pydantic.fields import FieldInfo

from epr_assets.models.hardware import Precision

NO_EFFECT = "no effect on results"
"""Marks a setting that only says how work is done. Any step may read it, and changing it makes no asset stale."""


def _names(value: object) -> object:
    names = [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value
    return list(dict.fromkeys(map(str, names))) if isinstance(names, list) else names


Size = PositiveInt | Literal["all"]
Share = Annotated[float, Field(ge=0, le=1)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$"), NO_EFFECT]
Profile = Literal["quick", "full", "paper"]


class UndeclaredRead(RuntimeError):
    """A step read something that it does not declare, and that its fingerprint would therefore miss."""


class Section(BaseModel):
    """A table of `epr.toml`: frozen, and with no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    # Hidden from type checkers, which would otherwise accept any attribute.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if name in type(self).model_fields:
                raise UndeclaredRead(f"{type(self).__name__}.{name} is not among the step's `reads`.")
            return super().__getattr__(name)


class DataSettings(Section):
    pool_size: Size = 2000
    """Examples to retrieve from. For your own datasets the default is `all`."""
    merge_repeats: bool = True
    """Keep identical examples once in the pool, and evaluate an input once if it has more than three rows."""
    mask: bool | None = None
    """Replace e-mail addresses, phone and card numbers and birth dates by stand-ins. Unset: true for logs of chats."""
    demo_rows: PositiveInt = 600
    """Training rows that the `demo` generator makes."""


class HoldoutSettings(Section):
    size: NonNegativeInt = 200
    """Training examples set aside for tuning and promotion; never more than a tenth of them."""


class EvaluationSettings(Section):
    split: Literal["dev", "test", "holdout"] = "dev"
    """What is answered. Tune on `holdout`; report `dev` or `test`."""
    size: Size = 200
    """Examples answered by each method."""
    metric: str | None = None
    """`em`, `f1`, `json`, `calls`, `set`, `nem`, `lf_em`, or your `file.py:function`. Unset: the dataset's own."""
    baselines: Annotated[Names, NO_EFFECT] = ("random", "sbert")
    """What a default run shows beside `bm25` and `registry.method`. `vote` runs only where outputs repeat."""
    costly_methods: Annotated[Names, NO_EFFECT] = ()
    """Which of `brute_force`, `lm_oracle` and `any_correct_oracle` a default run includes."""
    costly_size: Size = 50
    """Examples answered by a costly method."""
    embedding_map: Annotated[bool, NO_EFFECT] = False
    """Whether `epr run` also draws the t-SNE map of a trained encoder."""


class LabelSettings(Section):
    queries: Size = 1000
    """Pool examples whose candidates are scored. A tenth as many more come from the holdout, to measure recall."""
    candidates: Annotated[int, Field(ge=2)] = 10
    """Candidates for each query: the paper's L."""
    positives: PositiveInt = 2
    """Positives, and hard negatives, for each query: the paper's k. At most half of the candidates."""
    same_output: Size = 2
    """Most candidates that may share the query's output; they are never negatives. `all` lifts both rules."""
    retriever: Literal["bm25", "sbert"] = "bm25"
    """What finds the candidates."""
    query: Literal["output", "pair"] = "output"
    """What candidates are matched on: the output, or input and output together."""
    feedback: Literal["log_probability", "answer"] = "log_probability"
    """A candidate's score: the output's log-probability, or how near the first inference LM's one-shot answer is."""
    score_stop: bool = True
    """Score the stop string after the output too, which rewards stopping in the right place."""


class RetrievalSettings(Section):
    lowercase: bool = True
    """BM25 ignores letter case."""
    positive_weights: bool = True
    """Every shared word raises a BM25 score. Plain Okapi BM25 ranks in reverse on a very small vocabulary."""
    sbert_model: str | None = None
    """The sentence encoder of the `sbert` method and of `sbert` candidates. Unset: chosen by the inputs' language."""
    sbert_prefix: str | None = None
    """Text that this encoder reads before every input, such as e5's `query: `. Unset: the model's own, if any."""
    seed: NonNegativeInt = 0
    """Seeds the samples of `random` and `brute_force`."""
    brute_force_sample: PositiveInt = 200
    """Random examples that `brute_force` ranks for each input."""
    parts_weight: NonNegativeFloat = 0.3
    """What the output's likely parts count for in `epr_plus`, beside 1 for meaning."""


class TrainingSettings(Section):
    encoder: str | None = None
    """The model that training starts from: a Hub name or a folder. Unset: chosen by the inputs' language."""
    prefix: str | None = None
    """Text that the encoders read before every text, such as e5's `query: `. Unset: the model's own, if any."""
    max_tokens: Annotated[int, Field(ge=8)] = 256
    """The encoders read no more of a text than this. A longer one keeps its end."""
    batch_size: PositiveInt = 32
    """Queries in a batch. Each brings two more examples, such as a positive and a hard negative."""
    epochs: PositiveInt = 6
    """Passes over the labelled queries."""
    learning_rate: PositiveFloat = 1e-4
    """Adam's peak rate, reached after a tenth of the steps and then lowered linearly to zero."""
    plus_epochs: PositiveInt = 4
    """The epochs of `epr_plus`."""
    plus_queries: Size = 2000
    """Most pool examples that an epoch of `epr_plus` takes as queries. Each epoch draws its own."""
    plus_learning_rate: PositiveFloat = 5e-4
    """The peak rate of `epr_plus`."""
    seed: NonNegativeInt = 0
    """Seeds the order of batches, the draws and dropout."""
    dtype: Precision = "auto"
    """Precision of the products in training, and in indexing for `epr_plus`. `auto` is bfloat16 where it is native."""
    device: Device = "auto"
    """Where encoders train and index: `auto`, `cpu`, `cuda` or `cuda:N`."""


class LMSettings(Section):
    scoring: str = "HuggingFaceTB/SmolLM2-135M"
    """The LM that scores candidates: a Hub name, a folder, or `completions:MODEL` on a server."""
    inference: Names = ()
    """The LMs that answer, also as `chat:MODEL` or `instruct:NAME`. The first is served for. Unset: the scoring LM."""
    dtype: Precision = "auto"
    """Precision of local LMs. `auto` is bfloat16 where the hardware has it natively, else float32."""
    device: Device = "auto"
    """Where local LMs run: `auto`, `cpu`, `cuda` or `cuda:N`."""
    scheduler: Annotated[str | None, NO_EFFECT] = None
    """Address of a Dask scheduler, whose workers then run the local LMs."""

    @property
    def inference_names(self) -> tuple[str, ...]:
        return self.inference or (self.scoring,)


class ServerSettings(Section):
    url: str | None = None
    """Base URL of an OpenAI-compatible server, such as `http://127.0.0.1:8000/v1`."""
    key_variable: Annotated[Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None, NO_EFFECT] = None
    """The environment variable that holds the key. Unset: `OPENAI_API_KEY` for OpenAI's own host, and else no key."""
    concurrency: Annotated[PositiveInt, NO_EFFECT] = 4
    """Requests in flight at once."""
    timeout: Annotated[PositiveFloat, NO_EFFECT] = 60
    """Seconds to wait for one request."""
    retries: Annotated[NonNegativeInt, NO_EFFECT] = 5
    """Further tries of a request that failed. Unless it is 0, Dagster then also tries the asset twice more."""
    max_calls: Annotated[PositiveInt | None, NO_EFFECT] = None
    """Most calls to one served LM in one run. Unset: no cap."""
    fields: dict[str, JsonValue] = Field(default_factory=dict)
    """Fields added to each request, as in `server.fields.reasoning_effort = "low"`. A value may be a table."""
    omit_fields: Names = ()
    """Fields left out of each request, such as `temperature`. Without `tools`, definitions and calls go as text."""
    reasoning_tokens: NonNegativeInt = 0
    """Tokens that a `chat:` LM may spend on reasoning, on top of `prompt.context_tokens`."""
    revision: Annotated[str, BeforeValidator(str)] = ""
    """Any label for the server's model. Change it when the model behind the name has changed, to get new answers."""


class PromptSettings(Section):
    template: str | None = None
    """How an example is written, with `{input}`, `{output}` and `{context}`. Unset: one that suits the data."""
    instruction: str | None = None
    """Text that opens every prompt. Unset: a chat log's system message."""
    max_examples: Size = 8
    """Most examples in a prompt: 1 is the one-shot setting, and `all` takes as many as fit."""
    context_tokens: PositiveInt = 2048
    """Tokens for prompt and answer together, at most the LM's own limit. In a chat, only the examples count."""
    answer_tokens: PositiveInt | None = None
    """Room for the answer. Unset: enough for the longest pool output, up to a quarter of the context."""
    tokenizer: str | None = None
    """The tokenizer that counts the budget of a served LM. Unset: the scoring LM's, or the default one's."""


class RegistrySettings(Section):
    method: str = "epr"
    """The method that is served: `epr`, `epr_plus` (for your own data), `bm25`, `sbert`, `dr_bm25` or `cbr`."""
    all_rows: bool = False
    """Also serve the rows of the training file that are set aside as holdout or dev. Judging still leaves them out."""
    margin: Share = 0.05
    """The largest loss on the holdout that promotion accepts from a new encoder or from new rows. 1 accepts any."""
    max_removed: Annotated[Share, NO_EFFECT] = 0.3
    """Promotion stops if more than this share of the champion's inputs has left the file. 1 lets any loss pass."""


class VoteSettings(Section):
    max_error: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Answer without the LM wherever the vote's error is under this, with 95% confidence. Unset: never."""


class Settings(Section):
    profile: Profile = "quick"
    """The defaults under all other settings."""
    data: DataSettings = DataSettings()
    holdout: HoldoutSettings = HoldoutSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    labels: LabelSettings = LabelSettings()
    retrieval: RetrievalSettings = RetrievalSettings()
    training: TrainingSettings = TrainingSettings()
    lm: LMSettings = LMSettings()
    server: ServerSettings = ServerSettings()
    prompt: PromptSettings = PromptSettings()
    registry: RegistrySettings = RegistrySettings()
    vote: VoteSettings = VoteSettings()

    @property
    def values(self) -> dict[str, Any]:
        """Every value as JSON, by its dotted key."""
        tree = self.model_dump(mode="json")
        return {"profile": self.profile} | {f"{at}.{name}": tree[at][name] for at in _SECTIONS for name in tree[at]}

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def replaced(self, values: Mapping[str, object]) -> Self:
        """Return a copy with other values for some dotted keys. The values are not validated."""
        sections: dict[str, Section] = {}
        for key, value in values.items():
            at, name = key.split(".")
            sections[at] = sections.get(at, getattr(self, at)).model_copy(update={name: value})
        return self.model_copy(update=sections)

    def view(self, keys: Collection[str]) -> Self:
        """Return a copy that holds only these keys and those with no effect. Reading any other raises."""
        view = self.model_copy(deep=True)
        for key in RESULT_KEYS.difference(keys):
            at, _, name = key.rpartition(".")
            del vars(getattr(view, at) if at else view)[name]
        return view


_SECTIONS: dict[str, Any] = {at: field.annotation for at, field in Settings.model_fields.items() if at != "profile"}

FIELDS: dict[str, FieldInfo] = {"profile": Settings.model_fields["profile"]} | {
    f"{at}.{name}": field for at, section in _SECTIONS.items() for name, field in section.model_fields.items()
}

RESULT_KEYS = frozenset(key for key, field in FIELDS.items() if NO_EFFECT not in field.metadata)
"""The keys that can change a result."""
