"""A LangChain example selector over a retriever. It needs the `langchain` extra."""

from typing import Any

from langchain_core.example_selectors import BaseExampleSelector

from epr_assets.errors import EprError
from epr_assets.retriever import PromptRetriever


class EprExampleSelector(BaseExampleSelector):
    """Selects the examples of `retriever.prompt`, in its order: the best last, next to the input.

    `FewShotPromptTemplate` formats its examples a second time, so that braces in them would be read as variables. For
    it, pass `escape_braces=True`. Chat templates format once, and need no escaping.
    """

    def __init__(
        self,
        retriever: PromptRetriever,
        *,
        input_key: str = "input",
        output_key: str = "output",
        context_key: str = "context",
        escape_braces: bool = False,
        example_input_key: str | None = None,
        scope: str | None = None,
        scope_key: str | None = None,
    ) -> None:
        """`input_key` names the chain's variable, and an example's input too unless `example_input_key` is given.

        `scope` is the scope of every call. Or `scope_key` names the variable that holds each call's.
        """
        if scope is not None and scope_key is not None:
            raise EprError("Give the selector either scope= or scope_key=, and not both.")
        self._retriever, self._input_key, self._scope, self._scope_key = retriever, input_key, scope, scope_key
        self._keys = (example_input_key or input_key, output_key, context_key)
        self._escapes = str.maketrans({"{": "{{", "}": "}}"} if escape_braces else {})

    def add_example(self, example: dict[str, str]) -> None:
        input_key, output_key, context_key = self._keys
        text, output = _required(example, input_key, "example_input_key"), _required(example, output_key, "output_key")
        self._retriever.add(text, output, context=example.get(context_key), scope=self._scope_of(example))

    def select_examples(self, input_variables: dict[str, str]) -> list[dict[str, Any]]:
        # Many chains have a variable called `context` for retrieved documents, which says nothing of the examples.
        context = input_variables.get(self._keys[2]) if self._retriever.has_context else None
        asked = _required(input_variables, self._input_key, "input_key")
        chosen = self._retriever.demonstrations(asked, context=context, scope=self._scope_of(input_variables))
        texts = ((one.input, one.output, one.context) for one in chosen)
        return [
            {key: text.translate(self._escapes) for key, text in zip(self._keys, row, strict=True)} for row in texts
        ]

    def _scope_of(self, values: dict[str, str]) -> str | None:
        return _required(values, self._scope_key, "scope_key") if self._scope_key else self._scope


def _required(values: dict[str, str], key: str, argument: str) -> str:
    if key not in values:
        raise EprError(f"There is no {key!r} among {list(values)}. Name the right one with {argument}=.")
    return values[key]
