"""The back end for a causal LM in this process: the fast path if its architecture has one, else the plain path."""

import logging
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from typing import Any

import torch
from transformers import AutoModelForCausalLM, GenerationConfig

from epr_assets import hashing
from epr_assets.console import tune_for_torch
from epr_assets.errors import EprError
from epr_assets.lm.base import LM, LMPrompt, with_tools
from epr_assets.lm.chat_template import ChatTemplate
from epr_assets.lm.codec import ChatCodec, Codec, TokenizedPair
from epr_assets.lm.local.architectures import to_network, unsupported_reason
from epr_assets.lm.local.decoding import Decoder
from epr_assets.lm.local.scoring import Scorer
from epr_assets.models.hardware import Precision, pick_device, pick_dtype
from epr_assets.models.loading import context_limit, is_causal, load_config, load_model, load_tokenizer, loading
from epr_assets.runtime.chat import Tool
from epr_assets.runtime.packing import Tokens
from epr_assets.runtime.template import Pair

logger = logging.getLogger(__name__)

WINDOW = 2048
"""Distinct pairs that are tokenized at a time."""
SMALLEST_GROUP = 8
"""Chats with the same tools are answered apart if there are this many, so that the definitions are read once."""

_Scores = Callable[[Sequence[TokenizedPair]], Iterator[tuple[int, float]]]
_Answers = Callable[[Codec, Sequence[str], int, str], Iterator[tuple[int, str]]]


class LocalLM(LM):
    """Runs any of transformers' causal LMs, given its name on the Hugging Face Hub or its folder."""

    def __init__(
        self, model: str, dtype: Precision = "auto", device: str = "auto", revision: str | None = None
    ) -> None:
        tune_for_torch()
        self._device = pick_device(device)
        self._dtype = pick_dtype(dtype, self._device)
        with loading(model):
            loaded = _load_causal_lm(model, revision, self._dtype, self._device)
            self._name, self._tokenizer = model, load_tokenizer(model, revision)
            self._codec = _codec(loaded, self._tokenizer)
        self._plain_reason = unsupported_reason(loaded.config)
        if self._plain_reason:
            logger.warning("%s takes the plain path, which is several times slower: %s.", model, self._plain_reason)
            # A model may ship with sampling or a repetition penalty switched on.
            loaded.generation_config = GenerationConfig(do_sample=False, pad_token_id=0)
            self._scores: _Scores = lambda pairs: enumerate(_plain_score(loaded, pair) for pair in pairs)
            self._answers: _Answers = partial(_plain_answers, loaded)
        else:
            network = to_network(loaded)
            self._scores = Scorer(network)
            self._answers = lambda codec, prompts, room, stop: Decoder(network, codec)(prompts, room, stop)

    def describe(self) -> dict[str, str]:
        return {
            "device": str(self._device),
            "dtype": str(self._dtype).removeprefix("torch."),
            "path": "plain" if self._plain_reason else "fast",
        }

    def iter_scores(self, pairs: Sequence[Pair]) -> Iterator[tuple[int, float]]:
        for window in _windows(pairs):
            for index, score in self._scores(self._codec.pairs([pairs[same[0]] for same in window])):
                for position in window[index]:
                    yield position, score

    def iter_answers(
        self, prompts: Sequence[LMPrompt], max_new_tokens: int, stop: str, tools: Sequence[Tool] = ()
    ) -> Iterator[tuple[int, str]]:
        texts = {at: prompt for at, prompt in enumerate(prompts) if isinstance(prompt, str)}
        yield from self._answer(texts, self._codec, max_new_tokens, stop)
        if chats := {at: with_tools(prompt, tools) for at, prompt in enumerate(prompts) if at not in texts}:
            yield from self._answer_chats(chats, max_new_tokens, stop)

    def _answer_chats(
        self, chats: dict[int, tuple[Any, Sequence[Tool]]], max_new_tokens: int, stop: str
    ) -> Iterator[tuple[int, str]]:
        """Answer chats, given as turns and tools by position. Those with the same tools are decoded together."""
        template = ChatTemplate(self._name, self._tokenizer)
        keys = {at: hashing.fingerprint(tools) for at, (_, tools) in chats.items()}
        counts = Counter(keys.values())
        groups: dict[tuple[bool, str], dict[int, str]] = defaultdict(dict)
        for at, (turns, tools) in chats.items():
            native_calls = bool(tools) and template.native_tools
            shared = keys[at] if counts[keys[at]] >= SMALLEST_GROUP else ""
            groups[native_calls, shared][at] = template.render(turns, tools)
        for (native_calls, _), rendered in groups.items():
            yield from self._answer(rendered, ChatCodec(self._codec, native_calls), max_new_tokens, stop)

    def _answer(self, texts: dict[int, str], codec: Codec, max_new_tokens: int, stop: str) -> Iterator[tuple[int, str]]:
        positions: dict[str, list[int]] = defaultdict(list)
        for position, text in texts.items():
            positions[text].append(position)
        distinct = list(positions)
        for index, answer in self._answers(codec, distinct, max_new_tokens, stop):
            for position in positions[distinct[index]]:
                yield position, answer


def _load_causal_lm(name: str, revision: str | None, dtype: torch.dtype, device: torch.device) -> Any:
    remedy = "Choose a causal (decoder-only) LM, such as 'HuggingFaceTB/SmolLM2-135M'."
    config = load_config(name, revision)
    if config.is_encoder_decoder:
        raise EprError(f"The model {name!r} is an encoder-decoder, so it cannot continue a prompt. {remedy}")
    model = load_model(AutoModelForCausalLM, name, revision, dtype=dtype).to(device)
    # The fast path's architectures are all causal, so they are spared the trial.
    if unsupported_reason(config) and not is_causal(model):
        raise EprError(f"The model {name!r} reads in both directions, so it sees the tokens that it scores. {remedy}")
    return model


def _windows(pairs: Sequence[Pair]) -> Iterator[list[list[int]]]:
    """Yield the positions of each distinct pair, a window at a time, keeping a demonstration's pairs together."""
    groups = (list(same) for _, same in groupby(sorted(range(len(pairs)), key=pairs.__getitem__), pairs.__getitem__))
    while window := list(islice(groups, WINDOW)):
        yield window


def _codec(model: Any, tokenizer: Any) -> Codec:
    declared = model.generation_config.eos_token_id
    candidates = [tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
    ends = [token for token in candidates if token is not None]
    blank = next(token for token in (tokenizer.bos_token_id, *ends, 0) if token is not None)
    return Codec(Tokens(tokenizer.backend_tokenizer), context_limit(model.config) or sys.maxsize, blank, ends)


@torch.inference_mode()
def _plain_score(model: Any, pair: TokenizedPair) -> float:
    ids = torch.tensor(pair.ids, device=model.device)
    logits = model(ids[None], use_cache=False).logits[0, pair.target_start - 1 : -1]
    return float(logits.float().log_softmax(-1).gather(1, ids[pair.target_start :, None]).sum())


def _plain_answers(
    model: Any, codec: Codec, prompts: Sequence[str], limit: int, stop: str
) -> Iterator[tuple[int, str]]:
    """Decode one prompt at a time with transformers' `generate`, which every causal LM has."""

    def answer(prompt: str) -> str:
        ids = torch.tensor([codec.prompt(prompt)], device=model.device)
        if (room := min(limit, codec.context - ids.shape[1])) <= 0:
            return ""

        def text(so_far: torch.Tensor) -> str | None:
            return codec.finished(so_far[0, ids.shape[1] :].tolist(), room, stop)

        def is_finished(so_far: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor([text(so_far) is not None], device=so_far.device)

        options = {"attention_mask": torch.ones_like(ids), "max_new_tokens": room, "stopping_criteria": [is_finished]}
        return text(model.generate(ids, **options)) or ""

    return enumerate(map(answer, prompts))
