"""The LMs and encoders that a run's settings name, each recorded at its pinned revision, and the packer of an LM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING

from epr_assets.lm.named import NamedLM
from epr_assets.models.loading import own_prefix
from epr_assets.reads.context import Context, Environment, Read, Resolved
from epr_assets.reads.data import TEMPLATE, TRAINING_DATA
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import Packer, answer_room
from epr_assets.runtime.template import Prompt
from epr_assets.training.language import choose_encoder

if TYPE_CHECKING:
    from epr_assets.training.encoders.sbert import SentenceEncoder

_LM_KEYS = [
    "lm.scoring",
    "lm.dtype",
    "server.url",
    "server.fields",
    "server.omit_fields",
    "server.reasoning_tokens",
    "server.revision",
    "prompt.context_tokens",
    "prompt.tokenizer",
]
"""A local LM is recorded by its name, revision and `lm.dtype`. A served LM is by its name and the `server` keys."""


def _named(name: str, ctx: Context, environment: Environment) -> NamedLM:
    return NamedLM(name, environment.models, ctx.settings.lm, ctx.settings.server, ctx.settings.prompt)


def _scoring_lm(ctx: Context, environment: Environment) -> NamedLM:
    return _named(ctx.settings.lm.scoring, ctx, environment)


def _record_scoring_lm(lm: NamedLM) -> dict[str, object]:
    """A local LM brings its own context and tokenizer, which decide what is too long to score. A served LM does not."""
    record: dict[str, object] = {"lm.scoring": lm.identity()}
    if lm.api:
        record["prompt.context_tokens"] = lm.prompt.context_tokens
        record["prompt.tokenizer"] = lm.prompt.tokenizer and lm.models.pinned(lm.prompt.tokenizer)
    return record


def _inference_lms(ctx: Context, environment: Environment) -> list[NamedLM]:
    return [_named(name, ctx, environment) for name in ctx.settings.lm.inference_names]


def _first_lm(ctx: Context, environment: Environment) -> NamedLM:
    return ctx[INFERENCE_LMS][0]


def _record_lms(lms: Sequence[NamedLM]) -> dict[str, object]:
    return {"lm.inference": [lm.identity() for lm in lms]}


def _record_tokenizers(lms: Sequence[NamedLM]) -> dict[str, object]:
    """Whether a server takes tools decides how their definitions are counted."""
    return {
        "tokenizers": [
            {
                "lm": lm.name,
                "tokenizer": lm.models.pinned(lm.tokenizer_name),
                "tools_as_text": bool(lm.api) and "tools" in lm.server.omit_fields,
            }
            for lm in lms
        ]
    }


SCORING_LM = Resolved(_LM_KEYS, _scoring_lm, _record_scoring_lm)
INFERENCE_LMS = Resolved([*_LM_KEYS, "lm.inference"], _inference_lms, _record_lms)
FIRST_LM = Resolved([INFERENCE_LMS], _first_lm, lambda lm: _record_lms([lm]))
"""The first inference LM. A registered model is made for it, and judged with it."""
FEEDBACK_LM = Resolved([INFERENCE_LMS], _first_lm, lambda lm: {"lm.scoring": lm.identity()})
"""The first inference LM, where its answers score the candidates. Results then name it as their scoring LM."""
TOKENIZERS = Resolved([*_LM_KEYS, "lm.inference"], _inference_lms, _record_tokenizers)
"""The inference LMs, for a step that only counts their tokens. Another precision or server then changes no prompt."""
FIRST_TOKENIZER = Resolved([INFERENCE_LMS], _first_lm, lambda lm: _record_tokenizers([lm]))

BUDGET: list[Read] = [TEMPLATE, "prompt.context_tokens", "prompt.answer_tokens"]
"""What `one_shot_packer` reads."""
PACKING: list[Read] = [*BUDGET, "prompt.max_examples"]
"""What `packer_for` reads."""


def one_shot_packer(ctx: Context, lm: NamedLM, pool: Sequence[Example]) -> Packer:
    """Divide the LM's context between a prompt of one example and the answer."""
    template, prompt = ctx[TEMPLATE], ctx.settings.prompt
    context = min(prompt.context_tokens, lm.context_beside(template.tools))
    room = prompt.answer_tokens or answer_room(pool, template, lm.tokens, context, lm.chats)
    window = None if lm.api else lm.context_size
    return Packer(template, lm.tokens, context, room, 1, lm.chats, window=window, json_tools=lm.reads_tools_as_json)


def packer_for(ctx: Context, lm: NamedLM, pool: Sequence[Example]) -> Packer:
    """Return the packer that writes this LM's prompts, in evaluation and in serving alike."""
    most = ctx.settings.prompt.max_examples
    return replace(one_shot_packer(ctx, lm, pool), max_examples=None if most == "all" else most)


def typical_prompts(ctx: Context, lm: NamedLM, pool: Sequence[Example]) -> list[Prompt]:
    """Make prompts of about the real ones' size for `epr plan`, without retrieving or tokenizing."""
    template, prompt = ctx[TEMPLATE], ctx.settings.prompt
    count = len(pool) if prompt.max_examples == "all" else prompt.max_examples
    characters = fmean(len(template.demonstration(example)) for example in pool[:200])
    count = min(count, int(3 * prompt.context_tokens / characters))
    render = template.messages if lm.chats else template.text
    return [
        render(pool[at : at + count], replace(pool[at], request=None)) for at in range(0, len(pool), count or 1)[:20]
    ]


@dataclass(frozen=True)
class PinnedEncoder:
    """A pretrained encoder at one revision, with the text that it reads before every input."""

    model: str
    revision: str
    prefix: str
    reason: str

    @classmethod
    def of(cls, ctx: Context, named: str | None, prefix: str | None, environment: Environment) -> "PinnedEncoder":
        """Pin the encoder that is `named`, or else the one that suits the language of the inputs."""
        name, reason = (named, "the settings name it") if named else choose_encoder(ctx[TRAINING_DATA].pool)
        revision = environment.models.revision(name)
        return cls(name, revision, own_prefix(name, revision) if prefix is None else prefix, reason)

    @property
    def description(self) -> str:
        return f"{self.model}, as {self.reason}"

    def record(self) -> dict[str, str]:
        return {"model": self.model, "revision": self.revision, "prefix": self.prefix}

    def load_untrained(self, device: str) -> "SentenceEncoder":
        from epr_assets.training.encoders.sbert import SentenceEncoder

        return SentenceEncoder(self.model, self.revision, device, self.prefix)


def _starting_encoder(ctx: Context, environment: Environment) -> PinnedEncoder:
    return PinnedEncoder.of(ctx, ctx.settings.training.encoder, ctx.settings.training.prefix, environment)


def _sentence_encoder(ctx: Context, environment: Environment) -> PinnedEncoder:
    return PinnedEncoder.of(ctx, ctx.settings.retrieval.sbert_model, ctx.settings.retrieval.sbert_prefix, environment)


STARTING_ENCODER = Resolved(
    reads=["training.encoder", "training.prefix", TRAINING_DATA],
    make=_starting_encoder,
    record=lambda encoder: {"training.encoder": encoder.record()},
)
SENTENCE_ENCODER = Resolved(
    reads=["retrieval.sbert_model", "retrieval.sbert_prefix", TRAINING_DATA],
    make=_sentence_encoder,
    record=lambda encoder: {"retrieval.sbert_model": encoder.record()},
)
