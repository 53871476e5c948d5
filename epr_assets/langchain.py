"""A retriever can be a LangChain example selector. This needs the `langchain` extra."""

from typing import Any

from langchain_core.example_selectors import BaseExampleSelector

from epr_assets.retriever import PromptRetriever


class EprExampleSelector(BaseExampleSelector):
    """This selects the examples of `retriever.prompt`, in its order: the best last, next to the input.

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
    ) -> None:
        self._retriever, self._keys = retriever, (input_key, output_key, context_key)
        self._escapes = str.maketrans({"{": "{{", "}": "}}"} if escape_braces else {})

    def add_example(self, example: dict[str, str]) -> None:
        input_key, output_key, context_key = self._keys
        self._retriever.add(example[input_key], example[output_key], context=example.get(context_key))

    def select_examples(self, input_variables: dict[str, str]) -> list[dict[str, Any]]:
        input_key, _, context_key = self._keys
        chosen = self._retriever.demonstrations(input_variables[input_key], context=input_variables.get(context_key))
        texts = ((example.input, example.output, example.context) for example in chosen)
        return [
            {key: text.translate(self._escapes) for key, text in zip(self._keys, row, strict=True)} for row in texts
        ]
