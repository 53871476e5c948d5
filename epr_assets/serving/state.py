"""A retriever serves one state at a time. Each call reads it once, and so never mixes two versions."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from epr_assets.serving.arguments import Contexts, ScopeNames, read_count, read_min_score, read_queries
from epr_assets.serving.edits import EditedPool
from epr_assets.serving.example import Example
from epr_assets.serving.packing import Packer
from epr_assets.serving.template import Template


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
