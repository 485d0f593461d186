"""The client's calls about the server itself: people, workers and plug-ins."""

import json

from ftml.client.connection import Connection, segment
from ftml.schemas import (
    NewPerson,
    Page,
    Person,
    Plugins,
    Role,
    Workers,
)


class ServerCalls(Connection):
    def add_token(self, name: str, role: Role = "write") -> NewPerson:
        """Make a named token, which cannot be shown again."""
        body = json.dumps({"name": name, "role": role})
        headers = {"Content-Type": "application/json"}
        answer = self._send("POST", "/v1/tokens", content=body, headers=headers)
        return NewPerson.model_validate_json(answer)

    def tokens(self) -> list[Person]:
        return self._items(Page[Person], "/v1/tokens")

    def remove_token(self, name: str) -> None:
        self._send("DELETE", f"/v1/tokens/{segment(name)}")

    def workers(self) -> Workers:
        return Workers.model_validate_json(self._get("/v1/workers", limit=10_000))

    def plugins(self) -> Plugins:
        """Those that the server accepts in a spec."""
        return Plugins.model_validate_json(self._get("/v1/plugins"))
