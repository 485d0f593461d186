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
        """Make a token for a person. This needs the role `admin`.

        Args:
            name: The person's name, which their experiments carry.
            role: `"read"` sees everything, `"write"` also adds experiments and changes its own, and
                `"admin"` changes anyone's.

        Returns:
            The person, with their `token`. It cannot be shown again.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> token = client.add_token("visitor", "read").token
            >>> ftml.Client(client.url, token).me().name
            'visitor'
            >>> client.remove_token("visitor")
        """
        body = json.dumps({"name": name, "role": role})
        headers = {"Content-Type": "application/json"}
        answer = self._send("POST", "/v1/tokens", content=body, headers=headers)
        return NewPerson.model_validate_json(answer)

    def tokens(self) -> list[Person]:
        """List the people who have a token, with their roles.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> added = client.add_token("guest", "read")
            >>> [(person.name, person.role) for person in client.tokens()][-1]
            ('guest', 'read')
            >>> client.remove_token("guest")
        """
        return self._items(Page[Person], "/v1/tokens")

    def remove_token(self, name: str) -> None:
        """Revoke a person's token. Their experiments stay.

        Args:
            name: The person's name.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> client.remove_token(client.add_token("guest").name)
        """
        self._send("DELETE", f"/v1/tokens/{segment(name)}")

    def workers(self) -> Workers:
        """List the workers that are alive, and the batches that wait for one.

        Example:
            >>> import ftml
            >>> {worker.device for worker in ftml.Client().workers().items}
            {'cpu'}
        """
        return Workers.model_validate_json(self._get("/v1/workers", limit=10_000))

    def plugins(self) -> Plugins:
        """List the plug-ins that the server accepts in a spec, and any that failed to import.

        Example:
            >>> import ftml
            >>> ftml.Client().plugins().failures
            []
        """
        return Plugins.model_validate_json(self._get("/v1/plugins"))
