"""Adapts a retriever to MLflow's `pyfunc`, and so to its model server. Each registered version carries a copy."""

from typing import TYPE_CHECKING, Any

from epr_assets.errors import EprError
from epr_assets.runtime.retriever import Retriever

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("input", "context", "scope", "k")


class Predictor:
    def __init__(self, retriever: Retriever) -> None:
        self._retriever = retriever

    def predict(self, rows: "pd.DataFrame") -> list[dict[str, object]]:
        from mlflow.exceptions import MlflowException

        cells = rows.reindex(columns=list(COLUMNS)).astype(object)
        try:
            return [self._answer(*row) for row in cells.where(cells.notna(), None).to_numpy()]
        except EprError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def _answer(self, text: str, context: str | None, scope: str | None, k: Any) -> dict[str, object]:
        # In pandas, whole numbers become floats where one of them is missing.
        count = int(k) if isinstance(k, float) and k.is_integer() else k
        return {
            "prompt": self._retriever.prompt(text, count, context=context, scope=scope),
            "messages": self._retriever.messages(text, count, context=context, scope=scope),
            "stop": self._retriever.stop,
        }
