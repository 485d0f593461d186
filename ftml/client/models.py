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
        """Predict with a run's model of a table, on the server.

        Args:
            run_id: The run whose model to use. `summary` suggests one.
            rows: The rows to predict, as a list of mappings, one mapping, or a Polars or pandas
                frame.
            examples: Rows with known targets, in the same forms, to adapt the model to first.
            level: The coverage of a prediction interval for each row, such as 0.9. Default: no
                intervals.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> rows = {"shop": [*"aabb"], "price": [1, 2, 1, 3], "sales": [9, 7, 8, 3]}
            >>> data = {"dataset": "shops", "task_column": "shop", "target_column": "sales"}
            >>> spec = {"kind": "regret", "data": data, "loss": "squared", "methods": ["fal"]}
            >>> experiment = client.wait(client.submit(spec, data=rows))
            >>> run = client.summary(experiment).run
            >>> len(client.predict(run, [{"shop": "a", "price": 3}]).predictions)
            1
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
        """Give the coefficients of a run's model of a table.

        Args:
            run_id: The run whose model to explain.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> rows = {"shop": [*"aabb"], "price": [1, 2, 1, 3], "sales": [9, 7, 8, 3]}
            >>> data = {"dataset": "shops", "task_column": "shop", "target_column": "sales"}
            >>> spec = {"kind": "regret", "data": data, "loss": "squared", "methods": ["fal"]}
            >>> experiment = client.wait(client.submit(spec, data=rows))
            >>> client.explain(client.summary(experiment).run).columns
            ['price']
        """
        return Explained.model_validate_json(self._get(f"/v1/runs/{run_id:d}/explain"))

    def summary(self, id: Which, point: int = 0) -> ModelSummary:
        """Say how well an experiment predicts a new task, and which run's model to use.

        Args:
            id: The experiment, its id or its name.
            point: The number of the sweep point, from 0.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> rows = {"shop": [*"aabb"], "price": [1, 2, 1, 3], "sales": [9, 7, 8, 3]}
            >>> data = {"dataset": "shops", "task_column": "shop", "target_column": "sales"}
            >>> spec = {"kind": "regret", "data": data, "loss": "squared", "methods": ["fal"]}
            >>> experiment = client.wait(client.submit(spec, data=rows))
            >>> client.summary(experiment).run == client.runs(experiment)[0].id
            True
        """
        return ModelSummary.model_validate_json(self._get(f"{self._path(id)}/summary", point=point))


def _records(rows: Any) -> Any:
    if rows is None or isinstance(rows, list):
        return rows
    if isinstance(rows, Mapping) and all(isinstance(c, str | int | float) for c in rows.values()):
        return [rows]
    from ftml.data.conversion import as_frame

    return as_frame(rows).to_dicts()
