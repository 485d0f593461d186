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
        """The trials that have begun. `point` is the number of a sweep's point, from 0."""
        query = {"method": method, "point": point, "chosen": chosen}
        return self._items(Page[Trial], f"{self._path(id)}/trials", **query)
