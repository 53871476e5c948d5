"""Every setting, with its meaning. The defaults are the `quick` profile."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from epr_assets.hardware import Precision

Profile = Literal["quick", "full", "paper"]
Size = PositiveInt | Literal["all"]


def _names(value: object) -> object:
    names = [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value
    return list(dict.fromkeys(map(str, names))) if isinstance(names, list) else names


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)


class Data(Section):
    pool_size: Size = 2000
    """Examples to retrieve from. For your own datasets the default is `all`."""
    merge_repeats: bool = True
    """Keep identical examples once in the pool."""
    demo_rows: PositiveInt = 600
    """Training rows that the `demo` generator makes."""


class Holdout(Section):
    size: NonNegativeInt = 200
    """Training examples set aside for tuning and promotion; never more than a tenth of them."""


class Labels(Section):
    queries: Size = 1000
    """Pool examples whose candidates are scored. A tenth as many more come from the holdout, to measure recall."""
    candidates: Annotated[int, Field(ge=2)] = 10
    """Candidates for each query: the paper's L."""
    positives: PositiveInt = 2
    """Positives, and hard negatives, for each query: the paper's k. At most half of the candidates."""
    retriever: Literal["bm25", "sbert"] = "bm25"
    """What finds the candidates."""
    query: Literal["output", "pair"] = "output"
    """What candidates are matched on: the output, or input and output together."""
    same_output: Size = 2
    """Most candidates that may share the query's output; they are never negatives. `all` lifts both rules."""
    score_stop: bool = True
    """Score the stop string after the output too, which rewards stopping in the right place."""


class Training(Section):
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The model that both encoders start from: a Hub name or a folder."""
    epochs: PositiveInt = 6
    """Passes over the labelled queries."""
    batch_size: PositiveInt = 32
    """Queries in a batch. Each brings two more examples, such as a positive and a hard negative."""
    learning_rate: PositiveFloat = 1e-4
    """Adam's peak rate, reached after a tenth of the steps and then lowered linearly to zero."""
    plus_epochs: PositiveInt = 4
    """The epochs of `epr_plus`."""
    plus_queries: Size = 2000
    """Most pool examples that an epoch of `epr_plus` takes as queries. Each epoch draws its own."""
    plus_learning_rate: PositiveFloat = 3e-4
    """The peak rate of `epr_plus`."""
    max_tokens: Annotated[int, Field(ge=8)] = 256
    """The encoders read no more of a text than this."""
    seed: NonNegativeInt = 0
    """Seeds the order of batches, the draws and dropout."""
    dtype: Precision = "auto"
    """Precision of the products in training; weights stay float32. `auto` is bfloat16 where the hardware has it."""
    device: Device = "auto"
    """Where encoders train and index: `auto`, `cpu`, `cuda` or `cuda:N`."""


class Retrieval(Section):
    lowercase: bool = True
    """BM25 ignores letter case."""
    sbert_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The sentence encoder of the `sbert` method and of `sbert` candidates."""
    brute_force_sample: PositiveInt = 200
    """Random examples that `brute_force` ranks for each input."""
    seed: NonNegativeInt = 0
    """Seeds the samples of `random` and `brute_force`."""


class Prompt(Section):
    max_examples: Size = 8
    """Most examples in a prompt: 1 is the one-shot setting, and `all` takes as many as fit."""
    context_tokens: PositiveInt = 2048
    """Tokens for prompt and answer together, or the LM's own limit where that is smaller."""
    answer_tokens: PositiveInt | None = None
    """Room for the answer. Unset: enough for the longest pool output, up to a quarter of the context."""
    template: str | None = None
    """How an example is written, with `{input}`, `{output}` and `{context}`. Unset: one that suits the data."""
    instruction: str = ""
    """Text that opens every prompt."""
    tokenizer: str | None = None
    """The tokenizer that counts the budget of a served LM. Unset: the scoring LM's."""


class Evaluation(Section):
    split: Literal["dev", "test", "holdout"] = "dev"
    """What is answered. Tune on `holdout`; report `dev` or `test`."""
    size: Size = 200
    """Examples answered by each method."""
    metric: str | None = None
    """`em`, `f1`, `nem`, `lf_em`, or your own as `file.py:function`. Unset: the dataset's usual one."""
    costly_methods: Names = ()
    """Which of `brute_force`, `lm_oracle` and `any_correct_oracle` may run from the Dagster UI."""
    costly_size: Size = 50
    """Examples answered by a costly method."""


class LMs(Section):
    scoring: str = "HuggingFaceTB/SmolLM2-135M"
    """The LM that scores candidates: a Hub name, a folder, or `completions:MODEL` on a server."""
    inference: Names = ()
    """The LMs that answer, named likewise or as `chat:MODEL`. The first is served for. Unset: the scoring LM."""
    dtype: Precision = "auto"
    """Precision of local LMs. `auto` is bfloat16 where the hardware has it natively, else float32."""
    device: Device = "auto"
    """Where local LMs run: `auto`, `cpu`, `cuda` or `cuda:N`."""
    scheduler: str | None = None
    """Address of a Dask scheduler, whose workers then run the local LMs."""


class Server(Section):
    url: str | None = None
    """Base URL of an OpenAI-compatible server, such as `http://127.0.0.1:8000/v1`."""
    key_variable: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] = "OPENAI_API_KEY"
    """Name of the environment variable that holds the key."""
    concurrency: PositiveInt = 4
    """Requests in flight at once."""
    timeout: PositiveFloat = 60
    """Seconds to wait for one request."""
    retries: NonNegativeInt = 5
    """Further tries of a request that failed."""
    max_calls: PositiveInt | None = None
    """Most calls to one served LM in one run. Unset: no cap."""


class Registry(Section):
    method: Literal["epr", "epr_plus", "bm25", "sbert", "dr_bm25", "cbr"] = "epr"
    """The method that is registered and served."""


class Settings(Section):
    profile: Profile = "quick"
    """The defaults under all other settings."""
    data: Data = Data()
    holdout: Holdout = Holdout()
    labels: Labels = Labels()
    training: Training = Training()
    retrieval: Retrieval = Retrieval()
    prompt: Prompt = Prompt()
    evaluation: Evaluation = Evaluation()
    lm: LMs = LMs()
    server: Server = Server()
    registry: Registry = Registry()

    @property
    def inference_lms(self) -> tuple[str, ...]:
        return self.lm.inference or (self.lm.scoring,)

    def pick(self, *keys: str) -> dict[str, object]:
        """The values of some dotted keys."""
        values = flatten(self.model_dump(mode="json"))
        return {key: values[key] for key in keys}


def flatten(tree: dict[str, object], prefix: str = "") -> dict[str, object]:
    """Nested tables as dotted keys."""
    flat: dict[str, object] = {}
    for name, value in tree.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat
