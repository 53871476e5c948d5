"""A retriever joins a searcher, which ranks the pool, to a packer, which writes the prompt."""

import copy
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

from epr_assets.runtime.arguments import (
    BatchOptions,
    Context,
    Contexts,
    Options,
    ScopeNames,
    as_batch,
    read_additions,
    read_count,
    read_min_score,
    read_queries,
    read_texts,
)
from epr_assets.runtime.chat import Message, Tool
from epr_assets.runtime.edits import EditedPool, Removal
from epr_assets.runtime.example import Example
from epr_assets.runtime.onnx_encoder import OnnxEncoder
from epr_assets.runtime.packing import Packer
from epr_assets.runtime.saved import read_retriever, read_version, write_retriever
from epr_assets.runtime.searcher import Searcher
from epr_assets.runtime.template import Template

if TYPE_CHECKING:
    from epr_assets.runtime.dense import Embedder


@dataclass(frozen=True)
class State:
    pool: EditedPool
    packer: Packer
    version: int | None

    @property
    def has_context(self) -> bool:
        return "{context}" in self.packer.template.pattern or self.pool.has_context

    def copy(self) -> Self:
        return replace(self, pool=self.pool.copy())

    def select(
        self,
        texts: Sequence[str],
        k: int,
        contexts: Contexts = None,
        scopes: ScopeNames = None,
        min_score: float | None = None,
    ) -> list[list[Example]]:
        return self.pool.search(self._queries(texts, contexts, scopes), read_count(k), read_min_score(min_score))

    def choose(
        self,
        texts: Sequence[str],
        k: int | None,
        contexts: Contexts = None,
        scopes: ScopeNames = None,
        min_score: float | None = None,
    ) -> Iterator[tuple[Template, list[Example], Example]]:
        """Give what each text's prompt is written from: the template, the examples with the best first, the query."""
        # An example takes at least one token, so a larger k could only deepen the search.
        packer = self.packer if k is None else replace(self.packer, max_examples=min(read_count(k), self.packer.budget))
        lowest = read_min_score(min_score)
        for query in self._queries(texts, contexts, scopes):
            yield packer.template, packer.choose(partial(self._top, query, lowest), query), query

    def _top(self, query: Example, min_score: float, depth: int) -> list[Example]:
        return self.pool.search([query], depth, min_score)[0]

    def _queries(self, texts: Sequence[str], contexts: Contexts, scopes: ScopeNames) -> list[Example]:
        queries = read_queries(texts, contexts, scopes)
        if self.has_context or not any(query.context for query in queries):
            return queries
        warnings.warn("This retriever's examples have no context, so the one given is ignored.", stacklevel=4)
        return [replace(query, context="") for query in queries]


@dataclass(frozen=True)
class ScoredExample:
    input: str
    output: str
    context: str
    score: float
    scope: str = ""


class Retriever:
    """This is all of `PromptRetriever` but its loading from the registry. `Options` lists the keywords of a query."""

    @staticmethod
    def _read_encoder(folder: Path) -> "Embedder":
        return OnnxEncoder(folder)

    def __init__(self, searcher: Searcher, packer: Packer, version: int | None = None) -> None:
        self._state, self._editing = State(EditedPool(searcher), packer, version), threading.Lock()

    def __deepcopy__(self, memo: object) -> Self:
        """A searcher is never changed once built, so a copy shares it, and has only its edits to itself."""
        twin = object.__new__(type(self))
        with self._editing:
            twin._state, twin._editing = self._state.copy(), threading.Lock()
        return twin

    def __reduce__(self) -> tuple[Callable[..., "Retriever"], tuple[object, ...]]:
        """A retriever is pickled as the files that `save` writes."""
        with tempfile.TemporaryDirectory() as scratch:
            self.save(scratch)
            paths = [path for path in Path(scratch).rglob("*") if path.is_file()]
            return _unpickle, (type(self), {path.relative_to(scratch).as_posix(): path.read_bytes() for path in paths})

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Self:
        """Read the retriever in a folder that `save` wrote."""
        folder = Path(source).expanduser()
        return cls(*read_retriever(folder, cls._read_encoder), read_version(folder))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """The folder holds all that is needed: it loads on another machine, with no network."""
        state = self._state
        write_retriever(Path(folder).expanduser(), state.pool.searcher(), state.packer, state.version)

    @property
    def version(self) -> int | None:
        """This is the number of the version in the registry that the retriever came from, if it came from there."""
        return self._state.version

    @property
    def stop(self) -> str:
        """This is the text that ends an answer to one of these prompts."""
        return self._state.packer.template.stop

    @property
    def tools(self) -> list[Tool]:
        """These are the definitions of the tools that the examples call, to be sent with `messages`."""
        return copy.deepcopy(list(self._state.packer.template.tools))

    @property
    def has_context(self) -> bool:
        """Tell whether its examples come with a context. If not, a context that is given with an input is ignored."""
        return self._state.has_context

    @property
    def suggested_min_score(self) -> float | None:
        """The best hit scored this much for 95% of the holdout's inputs. It applies only if passed as `min_score`."""
        return self._state.packer.suggested_min_score

    def select(self, text: str, k: int = 8, **options: Unpack[Options]) -> list[ScoredExample]:
        """Give the k best examples, best first, whatever their length."""
        return self.select_batch([text], k, **as_batch(**options))[0]

    def prompt(self, text: str, k: int | None = None, **options: Unpack[Options]) -> str:
        """Write the prompt for a completion model: as many of the k best examples as fit, the best last."""
        return self.prompt_batch([text], k, **as_batch(**options))[0]

    def messages(self, text: str, k: int | None = None, **options: Unpack[Options]) -> list[Message]:
        """Give the same examples as `prompt`, as the turns of a chat."""
        return self.messages_batch([text], k, **as_batch(**options))[0]

    def example_turns(self, text: str, k: int | None = None, **options: Unpack[Options]) -> list[Message]:
        """Give only the examples' turns of `messages`, for a chat that you put together yourself."""
        ((template, chosen, _),) = self._state.choose([text], k, **as_batch(**options))
        return template.example_turns(chosen)

    def demonstrations(self, text: str, k: int | None = None, **options: Unpack[Options]) -> list[Example]:
        """Give the examples of `prompt`, in its order, for a prompt that you write yourself."""
        ((_, chosen, _),) = self._state.choose([text], k, **as_batch(**options))
        return chosen[::-1]

    def select_batch(
        self, texts: Sequence[str], k: int = 8, **options: Unpack[BatchOptions]
    ) -> list[list[ScoredExample]]:
        found = self._state.select(texts, k, **options)
        return [[ScoredExample(h.input, h.output, h.context, h.score, h.scope) for h in hits] for hits in found]

    def prompt_batch(self, texts: Sequence[str], k: int | None = None, **options: Unpack[BatchOptions]) -> list[str]:
        return [template.text(chosen, query) for template, chosen, query in self._state.choose(texts, k, **options)]

    def messages_batch(
        self, texts: Sequence[str], k: int | None = None, **options: Unpack[BatchOptions]
    ) -> list[list[Message]]:
        return [template.messages(chosen, query) for template, chosen, query in self._state.choose(texts, k, **options)]

    def add(
        self, input: str, output: str, *, context: Context = None, scope: str | None = None, replace: bool = False
    ) -> None:
        """Make an example retrievable without retraining. It lasts beyond this object only if you `save`.

        With `replace`, it takes the place of the examples that have the same input, context and scope.
        """
        self.add_batch([input], [output], contexts=[context], scopes=[scope], replace=replace)

    def add_batch(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str],
        *,
        contexts: Contexts = None,
        scopes: ScopeNames = None,
        replace: bool = False,
    ) -> None:
        examples = read_additions(inputs, outputs, contexts, scopes)
        removals = [Removal(one.input, one.scope, context=one.context) for one in examples if replace]
        with self._editing:
            self._state.packer.template.check(examples)
            self._state.pool.edit(removals, examples)

    def remove(self, input: str, output: str | None = None, scope: str | None = None) -> int:
        """Forget the examples that have this input, and this output if one is given. Return how many there were.

        Only the examples of exactly this scope go. With no scope, those are the ones that have none.
        """
        text, answer, owner = read_texts([input, *("" if one is None else one for one in (output, scope))], 3)
        with self._editing:
            return self._state.pool.edit([Removal(text, owner, None if output is None else answer)], [])

    def _move_to(self, other: "Retriever") -> None:
        """Serve the other's searcher, packer and version from now on, with all that was added and removed here."""
        new = other._state
        with self._editing:
            self._state = State(self._state.pool.moved_to(new.pool), new.packer, new.version)


def _unpickle(kind: type[Retriever], files: Mapping[str, bytes]) -> Retriever:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for name, content in files.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_bytes(content)
        return kind.load(scratch)
