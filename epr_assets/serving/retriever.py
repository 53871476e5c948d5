"""A retriever joins a searcher, which ranks the pool, to a packer, which writes the prompt."""

import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from epr_assets.errors import EprError
from epr_assets.serving.example import Example, trim
from epr_assets.serving.packing import Packer
from epr_assets.serving.saved import read_retriever, write_retriever
from epr_assets.serving.searcher import Searcher
from epr_assets.serving.turns import Message


@dataclass(frozen=True)
class ScoredExample:
    input: str
    output: str
    context: str
    score: float


class Retriever:
    """This is all of `PromptRetriever` but its loading from the registry."""

    def __init__(self, searcher: Searcher, packer: Packer) -> None:
        self._searcher, self._packer = searcher, packer
        self._adding = threading.Lock()
        self._has_context = "{context}" in packer.template.pattern or any(one.context for one in searcher.pool)

    def __deepcopy__(self, memo: object) -> Self:
        """A searcher is never changed once built, so a copy can share it."""
        return type(self)(self._searcher, self._packer)

    def __reduce__(self) -> tuple[Callable[..., "Retriever"], tuple[object, ...]]:
        """A retriever is pickled as the files that `save` writes."""
        with tempfile.TemporaryDirectory() as scratch:
            self.save(scratch)
            paths = [path for path in Path(scratch).rglob("*") if path.is_file()]
            return _unpickle, (type(self), {path.relative_to(scratch).as_posix(): path.read_bytes() for path in paths})

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Self:
        """Read the retriever in a folder that `save` wrote."""
        return cls(*read_retriever(Path(source).expanduser()))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """The folder holds all that is needed: it loads on another machine, with no network."""
        write_retriever(Path(folder).expanduser(), self._searcher, self._packer)

    @property
    def stop(self) -> str:
        """This is the text that ends an answer to one of these prompts."""
        return self._packer.template.stop

    @property
    def has_context(self) -> bool:
        """Tell whether its examples come with a context. If not, a context that is given with an input is ignored."""
        return self._has_context

    def select(self, text: str, k: int = 8, *, context: str | None = None) -> list[ScoredExample]:
        """Give the k best examples, best first, whatever their length."""
        return self.select_batch([text], k, contexts=[context])[0]

    def prompt(self, text: str, *, context: str | None = None) -> str:
        """Write the prompt for a completion model: as many of the best examples as fit, the best last."""
        return self.prompt_batch([text], contexts=[context])[0]

    def messages(self, text: str, *, context: str | None = None) -> list[Message]:
        """Give the same examples as `prompt`, as the turns of a chat."""
        return self.messages_batch([text], contexts=[context])[0]

    def demonstrations(self, text: str, *, context: str | None = None) -> list[Example]:
        """Give the examples of `prompt`, in its order, for a prompt that you write yourself."""
        return self._choose(self._asked([text], [context])[0])[::-1]

    def select_batch(
        self, texts: Sequence[str], k: int = 8, *, contexts: Sequence[str | None] | None = None
    ) -> list[list[ScoredExample]]:
        if k < 0:
            raise EprError(f"k is {k}. Ask for 0 examples or more.")
        searcher, queries = self._searcher, self._asked(texts, contexts)
        if not queries or not k:
            return [[] for _ in queries]
        found = ([(searcher.pool[at], score) for at, score in hits] for hits in searcher.search(queries, k))
        return [[ScoredExample(hit.input, hit.output, hit.context, score) for hit, score in hits] for hits in found]

    def prompt_batch(self, texts: Sequence[str], *, contexts: Sequence[str | None] | None = None) -> list[str]:
        return [self._packer.template.text(self._choose(query), query) for query in self._asked(texts, contexts)]

    def messages_batch(
        self, texts: Sequence[str], *, contexts: Sequence[str | None] | None = None
    ) -> list[list[Message]]:
        return [self._packer.template.messages(self._choose(query), query) for query in self._asked(texts, contexts)]

    def add(self, input: str, output: str, *, context: str | None = None) -> None:
        """Make an example retrievable without retraining. It lasts beyond this object only if you `save`."""
        self.add_batch([input], [output], contexts=[context])

    def add_batch(
        self, inputs: Sequence[str], outputs: Sequence[str], *, contexts: Sequence[str | None] | None = None
    ) -> None:
        queries = _queries(inputs, contexts)
        answers = _texts(outputs, len(queries))
        examples = [Example(query.input, answer, query.context) for query, answer in zip(queries, answers, strict=True)]
        if not all(example.input and example.output for example in examples):
            raise EprError("An example needs both an input and an output. Nothing was added.")
        self._packer.template.check(examples)
        with self._adding:
            known = set(self._searcher.pool)
            if new := [example for example in dict.fromkeys(examples) if example not in known]:
                self._searcher = self._searcher.over([*self._searcher.pool, *new])
                self._has_context |= any(example.context for example in new)

    def _asked(self, texts: Sequence[str], contexts: Sequence[str | None] | None) -> list[Example]:
        queries = _queries(texts, contexts)
        if self._has_context or not any(query.context for query in queries):
            return queries
        warnings.warn("This retriever's examples have no context, so the one given is ignored.", stacklevel=3)
        return [Example(query.input) for query in queries]

    def _choose(self, query: Example) -> list[Example]:
        searcher = self._searcher
        return self._packer.choose(lambda depth: searcher.top(query, depth), query)


def _unpickle(kind: type[Retriever], files: Mapping[str, bytes]) -> Retriever:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for name, content in files.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_bytes(content)
        return kind.load(scratch)


def _queries(texts: Sequence[str], contexts: Sequence[str | None] | None) -> list[Example]:
    inputs = _texts(texts, len(texts))
    beside = [""] * len(inputs) if contexts is None else _texts([context or "" for context in contexts], len(inputs))
    return [Example(text, context=context) for text, context in zip(inputs, beside, strict=True)]


def _texts(texts: Sequence[str], count: int) -> list[str]:
    """Check the texts, and trim them as the examples of a file are trimmed."""
    if isinstance(texts, str) or len(texts) != count or not all(isinstance(text, str) for text in texts):
        raise EprError("Give texts as strings, and a batch as lists of strings of equal length.")
    try:
        "".join(texts).encode()
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise EprError(f"A text holds {half}, which is half of a character. Give valid Unicode.") from None
    return [trim(text.replace("\r\n", "\n")) for text in texts]
