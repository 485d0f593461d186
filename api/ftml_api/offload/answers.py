"""Answers too large to hold in memory while a client reads them."""

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

PIECE_BYTES = 1 << 20
STALL_SECONDS = 60


class Spooled(Response):
    """An answer written to a temporary file, so that a slow reader keeps no process waiting.

    The file is whole before the status is sent: a refusal never comes as a download cut short.
    """

    def __init__(
        self, write: Callable[[IO[bytes]], object], headers: Mapping[str, str], status: int = 200
    ) -> None:
        descriptor, name = tempfile.mkstemp(prefix="ftml-")
        self._path = Path(name)
        try:
            with os.fdopen(descriptor, "wb") as file:
                write(file)
        except BaseException:
            self._path.unlink()
            raise
        self.size = self._path.stat().st_size
        super().__init__(None, status, {**headers, "content-length": str(self.size)})

    def take_over(self) -> None:
        """From here on the file has no name, and goes when this object does."""
        self._file = self._path.open("rb", buffering=0)
        self._path.unlink()

    @property
    def unsent(self) -> int:
        return 0 if self._file.closed else self.size

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"status": self.status_code, "headers": self.raw_headers}
        with self._file:
            await send({"type": "http.response.start", **start})
            async with anyio.create_task_group() as group:
                group.start_soon(self._send_body, send, group.cancel_scope)
                await hang_up(receive)
                group.cancel_scope.cancel()

    async def _send_body(self, send: Send, whole: anyio.CancelScope) -> None:
        more = True
        while more:
            piece = await anyio.to_thread.run_sync(self._file.read, PIECE_BYTES)
            more = self._file.tell() < self.size
            with anyio.move_on_after(STALL_SECONDS) as patience:
                await send({"type": "http.response.body", "body": piece, "more_body": more})
            more &= not patience.cancelled_caught
        whole.cancel()


async def hang_up(receive: Receive) -> None:
    """Return once the client has gone."""
    while (await receive())["type"] != "http.disconnect":
        pass
