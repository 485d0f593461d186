"""The client's call that reads an experiment's trials."""

from ftml.client.connection import Connection, Which
from ftml.schemas import Page, Trial


class TuningCalls(Connection):
    def trials(
        self,
        id: Which,
        method: str | None = None,
        point: int | None = None,
        chosen: bool | None = None,
    ) -> list[Trial]:
        """List the settings that have been tried while tuning, with their scores.

        Args:
            id: The experiment, its id or its name.
            method: Only the method with this label.
            point: Only the sweep point with this number, from 0.
            chosen: If true, only the trial that won for each method. If false, only the others.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
            >>> fal = {"type": "fal", "guess": {"loguniform": [0.01, 10]}}
            >>> spec = {"kind": "regret", "data": data, "methods": [fal], "tune": {"trials": 3}}
            >>> [trial.number for trial in client.trials(client.wait(client.submit(spec)))]
            [0, 1, 2]
        """
        query = {"method": method, "point": point, "chosen": chosen}
        return self._items(Page[Trial], f"{self._path(id)}/trials", **query)
