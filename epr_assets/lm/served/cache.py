"""A served LM's answers are cached with their faults, unless there are so many that the work stops."""

import json
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from epr_assets.lm.answers import is_complete, is_json, is_stray_sentence
from epr_assets.lm.base import LM, Fault, Faulty, check_few
from epr_assets.lm.cache import CachedLM, Kind, ResultCache
from epr_assets.runtime.chat import Tool, example_outputs
from epr_assets.runtime.template import Prompt


class CachedServedLM(CachedLM):
    def __init__(self, cache: ResultCache, identity: object, load: Callable[[], LM]) -> None:
        super().__init__(cache, identity, load)
        self._held: dict[bytes, str] = {}
        self._faults: Counter[Fault] = Counter()

    def iter_answers(
        self, prompts: Sequence[Prompt], max_new_tokens: int, stop: str, tools: Sequence[Tool] = ()
    ) -> Iterator[tuple[int, str]]:
        """Faulty replies are cached only at the end, so that after a stop they are asked for again."""
        self._held, self._faults = {}, Counter()
        # One input's prompts stand together, and all may trip a filter. Shuffled, the first replies speak for the rest.
        order = random.Random(0).sample(range(len(prompts)), len(prompts))
        answers = super().iter_answers([prompts[at] for at in order], max_new_tokens, stop, tools)
        with_examples = any(map(example_outputs, prompts))
        for seen, (at, answer) in enumerate(answers, 1):
            check_few(self._faults, seen, len(prompts), with_examples)
            self.answers.append(answer)
            yield order[at], answer
        for key, value in self._held.items():
            self._cache.put(key, value)

    def _keep(self, kind: Kind, item: Any, options: tuple[Any, ...], value: Any) -> None:
        if kind == "pairs":
            super()._keep(kind, item, options, value)
        elif isinstance(value, Faulty):
            self._held[self._key("replies", item, options)] = json.dumps([value.fault, value])
            self._faults[value.fault] += 1
        else:
            self._cache.put(self._key("replies", item, options), json.dumps([None, value]))

    def _kept(self, kind: Kind, item: Any, options: tuple[Any, ...]) -> Any:
        if kind == "answers" and (reply := self._cache.get(self._key("replies", item, options))):
            fault, text = json.loads(reply)
            return Faulty.of(fault, text) if fault else text
        if isinstance(item, list):
            return self._earlier_chat_answer(item, *options)
        return super()._kept(kind, item, options)

    def _earlier_chat_answer(self, chat: Prompt, room: int, stop: str, *tools: str) -> str | None:
        """Earlier releases kept a chat's reply only up to the stop string. Give what they kept, if it looks whole."""
        if tools:
            return None
        answer: str | None = super()._kept("answers", chat, (room, stop))
        if answer is not None:
            cut = "</think>" in answer or not is_complete(answer + stop, stop) or is_stray_sentence(answer, chat)
            return None if answer and stop and cut and not is_json(answer) else answer
        # They also left JSON less room, in steps of 32 tokens. JSON that ended there would end the same in more.
        for less in range(32, room, 32):
            if (answer := super()._kept("answers", chat, (less, stop))) and is_json(answer):
                return str(answer)
        return None
