"""A retriever joins a searcher, which ranks the pool, to a packer, which writes the prompt."""

import copy
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from epr_assets import files
from epr_assets.errors import EprError
from epr_assets.runtime.arguments import (
    BatchOptions,
    Context,
    Contexts,
    Options,
    ScopeNames,
    as_batch,
    read_batch,
    read_count,
    read_example,
    read_min_score,
    read_query,
    read_scope,
    read_text,
)
from epr_assets.runtime.chat import Message, Tool, Turn, split_opening, tool_names
from epr_assets.runtime.corrections import CorrectionsFile
from epr_assets.runtime.edits import Base, EditedPool, Removal
from epr_assets.runtime.example import Example
from epr_assets.runtime.masking import Details
from epr_assets.runtime.onnx_encoder import OnnxEncoder
from epr_assets.runtime.packing import InputTooLong, Packer
from epr_assets.runtime.saved import read_retriever, read_version, write_retriever
from epr_assets.runtime.searcher import Searcher
from epr_assets.runtime.template import without_context
from epr_assets.runtime.vote import DEPTH, VOTERS, certified_answer

if TYPE_CHECKING:
    from epr_assets.runtime.dense import Embedder


@dataclass(frozen=True)
class ScoredExample:
    """A hit of `select`."""

    input: str
    output: str
    context: str
    score: float
    scope: str = ""
    id: str = ""
    """A hash of the example's content, the same in every version."""


@dataclass(frozen=True)
class State:
    """What a retriever serves at one moment. Each call reads one state, so all parts of its answer agree."""

    pool: EditedPool
    packer: Packer
    version: int | None

    @property
    def has_context(self) -> bool:
        return self.packer.template.has_context or self.pool.has_context

    def queries(self, texts: Sequence[str], contexts: Contexts, scopes: ScopeNames) -> list[Example]:
        queries = [read_query(self.packer.template, *row) for row in read_batch(texts, contexts, scopes)]
        if self.has_context or not any(query.context for query in queries):
            return queries
        warnings.warn("This retriever's examples have no context, so the one given is ignored.", stacklevel=4)
        return [Example(query.input, scope=query.scope) for query in queries]

    def query_of(self, request: Mapping[str, Any], scope: str | None) -> Example:
        """Return the query for a chat request."""
        messages = request.get("messages")
        tools = request.get("functions") if request.get("tools") is None else request["tools"]
        if not isinstance(messages, list) or not isinstance(tools, list | None):
            raise EprError("A chat request needs its messages as a list, and any tools as a list.")
        query = self.packer.template.asking(messages, tools, read_scope(scope))
        read_text(query.context + query.input)
        return query if self.has_context else without_context(query)

    def choose(self, query: Example, k: int | None, min_score: float | None, chat: bool) -> list[Example]:
        """Return a prompt's examples, best first. A chat gets those that were evaluated, and is never too long."""
        # An example takes at least one token, so a larger k could only deepen the search.
        packer = self.packer if k is None else replace(self.packer, max_examples=min(read_count(k), self.packer.budget))
        lowest = read_min_score(min_score)

        def top(depth: int) -> list[Example]:
            return self.pool.search([query], depth, lowest)[0]

        try:
            return packer.choose(top, query)
        except InputTooLong:
            if not chat:
                raise
            return replace(packer, chat=True, window=None).choose(top, query)

    def prompts(
        self,
        texts: Sequence[str],
        k: int | None,
        chat: bool,
        contexts: Contexts = None,
        scopes: ScopeNames = None,
        min_score: float | None = None,
    ) -> list[tuple[list[Example], Example]]:
        """Return what each text's prompt is written from: its examples and its query."""
        return [(self.choose(query, k, min_score, chat), query) for query in self.queries(texts, contexts, scopes)]

    def enrich(self, request: Mapping[str, Any], query: Example) -> tuple[dict[str, Any], list[Example]]:
        """Return a chat request with examples for its query, and those examples, best first."""
        if not query.input:
            return dict(request), []
        template, chosen = self.packer.template, self.choose(query, None, None, chat=True)
        added: dict[str, Any] = {"messages": template.messages(chosen, query)}
        if query.request and query.request.tools is None and (tools := template.offered(query)):
            added["tools"] = copy.deepcopy(list(tools))
        return {**request, **added}, chosen

    def certified_voters(self, query: Example) -> list[Example]:
        """Return the top hits that have the vote's output, if that is certified. With none, an LM must answer."""
        template = self.packer.template
        if not (self.packer.certificate and query.input):
            return []
        turns = split_opening(query.request.messages)[1] if query.request else []
        # The certificate covers neither a reply that the caller has begun, nor earlier turns where examples have none.
        if len(turns) > 1 and (turns[-1]["role"] == "assistant" or not template.conversations):
            return []
        hits = self.pool.search([query], DEPTH)[0]
        offered = tool_names(template.offered(query)) if template.for_scope(query.scope).tools else None
        output = certified_answer(query, hits, self.packer.certificate, offered, self.pool.correction_for(query))
        return [hit for hit in hits[:VOTERS] if hit.output == output]


class Retriever:
    """All of `PromptRetriever` but its loading from the registry. `Options` lists the keywords of a query."""

    corrections: CorrectionsFile | None = None
    """The file whose corrections it serves, as they are at each call."""

    @staticmethod
    def _read_encoder(folder: Path) -> "Embedder":
        return OnnxEncoder(folder)

    def __init__(self, searcher: Searcher, packer: Packer, version: int | None = None) -> None:
        self._state, self._lock = State(EditedPool(Base(searcher)), packer, version), threading.Lock()

    def __deepcopy__(self, memo: object) -> Self:
        """A state never changes, so a copy shares it. The copy follows no alias and no corrections file."""
        twin = object.__new__(type(self))
        twin._state, twin._lock = self.state, threading.Lock()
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
        folder = files.surviving(Path(source).expanduser())
        return cls(*read_retriever(folder, cls._read_encoder), read_version(folder))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """The folder holds all that is needed: it loads on another machine, with no network."""
        state = self.state
        write_retriever(Path(folder).expanduser(), state.pool.searcher(), state.packer, state.version)

    def follow_corrections(self, path: Path) -> None:
        self.corrections = CorrectionsFile(path)
        _ = self.state.pool.added

    @property
    def state(self) -> State:
        """What is served now, with the latest corrections."""
        with self._lock:
            if self.corrections and (current := self.corrections.current()) is not self._state.pool.corrections:
                self._set_pool(replace(self._state.pool, corrections=current))
            return self._state

    @property
    def version(self) -> int | None:
        """The registry's number for this version, or None if the retriever did not come from there."""
        return self._state.version

    @property
    def stop(self) -> str:
        """The text that ends an answer to one of these prompts."""
        return self._state.packer.template.stop

    @property
    def tools(self) -> list[Tool]:
        """The definitions to send with the `messages` of an input that has no scope."""
        return self.tools_for(None)

    def tools_for(self, scope: str | None) -> list[Tool]:
        """Return the definitions to send with a scope's `messages`: its own tools and the shared ones."""
        return copy.deepcopy(list(self._state.packer.template.for_scope(read_scope(scope)).tools))

    @property
    def has_context(self) -> bool:
        """Whether its examples come with a context. If not, a context that is given with an input is ignored."""
        return self.state.has_context

    @property
    def suggested_min_score(self) -> float | None:
        """The best hit scored this much for 95% of the holdout's inputs. It applies only if passed as `min_score`."""
        return self._state.packer.suggested_min_score

    def select(self, text: str, k: int = 8, **options: Unpack[Options]) -> list[ScoredExample]:
        """Return the k best examples, best first, whatever their length."""
        return self.select_batch([text], k, **as_batch(**options))[0]

    def prompt(self, text: str, k: int | None = None, **options: Unpack[Options]) -> str:
        """Write the prompt for a completion model: as many of the k best examples as fit, the best last."""
        return self.prompt_batch([text], k, **as_batch(**options))[0]

    def messages(self, text: str, k: int | None = None, **options: Unpack[Options]) -> list[Message]:
        """Return the same examples as `prompt`, as the turns of a chat."""
        return self.messages_batch([text], k, **as_batch(**options))[0]

    def example_turns(self, text: str, k: int | None = None, **options: Unpack[Options]) -> list[Message]:
        """Return only the examples' turns of `messages`, for a chat that you put together yourself."""
        state = self.state
        return state.packer.template.example_turns(*state.prompts([text], k, True, **as_batch(**options))[0])

    def demonstrations(self, text: str, k: int | None = None, **options: Unpack[Options]) -> list[Example]:
        """Return the examples of `prompt`, in its order, for a prompt that you write yourself."""
        return self.state.prompts([text], k, False, **as_batch(**options))[0][0][::-1]

    def with_examples(self, request: Mapping[str, Any], scope: str | None = None) -> dict[str, Any]:
        """Return a request for OpenAI's chat API as the proxy sends it on, with examples before its own turns.

        It gains the scope's instruction if it has no system turn, and the scope's tools if it names none.
        """
        state = self.state
        return state.enrich(request, state.query_of(request, scope))[0]

    def answer(self, text: str, *, context: Context = None, scope: str | None = None) -> str | None:
        """Return the output that the hits vote for, if `vote.max_error` certifies it, or None if an LM must answer."""
        state = self.state
        voters = state.certified_voters(state.queries([text], [context], [scope])[0])
        return voters[0].output if voters else None

    def select_batch(
        self,
        texts: Sequence[str],
        k: int = 8,
        *,
        contexts: Contexts = None,
        scopes: ScopeNames = None,
        min_score: float | None = None,
    ) -> list[list[ScoredExample]]:
        state = self.state
        found = state.pool.search(state.queries(texts, contexts, scopes), read_count(k), read_min_score(min_score))
        return [[ScoredExample(h.input, h.output, h.context, h.score, h.scope, h.id) for h in hits] for hits in found]

    def prompt_batch(self, texts: Sequence[str], k: int | None = None, **options: Unpack[BatchOptions]) -> list[str]:
        state = self.state
        return [state.packer.text(*parts) for parts in state.prompts(texts, k, False, **options)]

    def messages_batch(
        self, texts: Sequence[str], k: int | None = None, **options: Unpack[BatchOptions]
    ) -> list[list[Message]]:
        state = self.state
        return [state.packer.template.messages(*parts) for parts in state.prompts(texts, k, True, **options)]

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
        state = self.state
        examples = [read_example(state.packer.template, *row) for row in read_batch(inputs, outputs, contexts, scopes)]
        state.packer.template.check(examples)
        # Encoding is slow, so it is done before searches have to wait for the lock.
        state.pool.base.vectors(examples)
        with self._lock:
            pool = self._state.pool
            replaced = list(examples) if replace else []
            # A turn's stored input and context depend on its output, so its row may have others than the new example.
            for turn in [one for one in replaced if one.origin]:
                replaced += pool.base.replaced_by(turn, pool.added.examples)
            removals = [Removal(one.input, one.scope, context=one.context) for one in replaced]
            self._set_pool(pool.edited(removals, examples))

    def remove(self, input: str, output: str | None = None, scope: str | None = None) -> int:
        """Forget the examples that have this input, and this output if one is given. Return how many there were.

        Only the examples of exactly this scope go. With no scope, those are the ones that have none.
        """
        state, owner = self.state, read_scope(scope)
        text, answer = read_text(input), "" if output is None else read_text(output)
        # A hit's own text is masked already, and masking it again could give another example's stand-ins.
        if state.packer.template.mask and not state.pool.with_input(text, owner):
            text, answer = Details([Turn("user", text)]).masked([text, answer])
        removal = Removal(text, owner, None if output is None else answer)
        with self._lock:
            pool = self._state.pool
            self._set_pool(pool.edited([removal]))
        return sum(map(removal.covers, pool.with_input(text, owner)))

    def _set_pool(self, pool: EditedPool) -> None:
        self._state = replace(self._state, pool=pool)

    def _move_to(self, other: "Retriever") -> None:
        """Serve the other's searcher, packer and version from now on, with all edits and corrections."""
        new = other._state
        # The added examples are encoded for the new searcher first, so that no request waits for that.
        _ = replace(self.state.pool, base=new.pool.base).added
        with self._lock:
            self._state = replace(new, pool=replace(self._state.pool, base=new.pool.base))


def _unpickle(kind: type[Retriever], contents: Mapping[str, bytes]) -> Retriever:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for name, content in contents.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_bytes(content)
        return kind.load(scratch)
