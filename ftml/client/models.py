"""The client's calls that use a run's model on the server."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

from ftml.client.connection import PATIENT, Connection, Which
from ftml.models.messages import Explained, ModelSummary, Predictions


class ModelCalls(Connection):
    def predict(
        self, run_id: int, rows: Any, examples: Any = None, level: float | None = None
    ) -> Predictions:
        """From the run's model of a table, adapted to any `examples`, with intervals at `level`.

        Rows are a list of mappings, one mapping, or a Polars or pandas frame.
        """
        question = {"rows": _records(rows), "examples": _records(examples), "level": level}
        answer = self._send(
            "POST",
            f"/v1/runs/{run_id:d}/predict",
            content=to_json(question, inf_nan_mode="null", fallback=lambda cell: cell.item()),
            headers={"Content-Type": "application/json"},
            timeout=PATIENT,
        )
        return Predictions.model_validate_json(answer)

    def explain(self, run_id: int) -> Explained:
        """The coefficients of the run's model of a table."""
        return Explained.model_validate_json(self._get(f"/v1/runs/{run_id:d}/explain"))

    def summary(self, id: Which, point: int = 0) -> ModelSummary:
        """How well a new task is predicted, and the run whose model to use."""
        return ModelSummary.model_validate_json(self._get(f"{self._path(id)}/summary", point=point))


def _records(rows: Any) -> Any:
    if rows is None or isinstance(rows, list):
        return rows
    if isinstance(rows, Mapping) and all(isinstance(c, str | int | float) for c in rows.values()):
        return [rows]
    from ftml.data.conversion import as_frame

    return as_frame(rows).to_dicts()
