"""These settings name the LMs, and say where they run."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, JsonValue, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from epr_assets.lm.served.checks import check_fields
from epr_assets.models.hardware import Precision
from epr_assets.settings import NO_EFFECT, Device, Names, Settings


class LMSettings(Settings):
    section = "lm"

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


class ServerSettings(Settings):
    section = "server"

    url: str | None = None
    """Base URL of an OpenAI-compatible server, such as `http://127.0.0.1:8000/v1`."""
    key_variable: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$"), NO_EFFECT] = "OPENAI_API_KEY"
    """Name of the environment variable that holds the key."""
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

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_fields(self.fields, self.omit_fields, self.key_variable)
        return self

    def identity(self) -> dict[str, object]:
        """Only the address counts while it is unset, so that older fingerprints stand."""
        return {key: value for key, value in super().identity().items() if value or key == "server.url"}


class ContextSettings(Settings):
    section = "prompt"

    context_tokens: PositiveInt = 2048
    """Tokens for prompt and answer together, or the LM's own limit where that is smaller."""
    tokenizer: str | None = None
    """The tokenizer that counts the budget of a served LM. Unset: the scoring LM's, or the default one's."""
