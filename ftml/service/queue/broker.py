"""The Celery side of the queue.

A message carries no work. It only wakes one worker, which then claims batches from the database
until none is left for it. So a lost message costs only time, and a repeated one costs one query.
"""

import secrets
import threading
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from celery import Celery

from ftml.service import private
from ftml.service.db.host_lock import lock_for_host
from ftml.service.settings import Settings

TASK = "ftml.work"
TIMEOUT_SECONDS = 3


def queue_name(device_kind: str) -> str:
    return f"ftml.{device_kind}"


class Broker:
    """Sends the messages that wake workers, through Redis or a SQLite file."""

    def __init__(self, settings: Settings) -> None:
        transport = _transport(settings)
        if path := transport["broker_transport_options"].get("path"):
            # Taken now, since Celery's thread would report a refusal to nobody.
            self._host_lock = lock_for_host(Path(path).resolve(), settings.lease_seconds)
        self.celery = Celery("ftml", set_as_current=False, fixups=[])
        self.celery.conf.update(
            **transport,
            task_serializer="json",
            accept_content=["json"],
            task_ignore_result=True,
            broker_connection_timeout=TIMEOUT_SECONDS,
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
            broker_channel_error_retry=True,
            worker_enable_remote_control=False,
            # The solo pool fetches nothing while it works, so no message waits at a busy worker.
            worker_pool="solo",
            worker_concurrency=1,
            worker_prefetch_multiplier=0,
        )
        self._lock = threading.Lock()
        self._producer: Any = None

    def wake(self, device_kind: str, times: int = 1) -> None:
        """Wake this many workers, or raise `ConnectionError`."""
        if not self._lock.acquire(timeout=TIMEOUT_SECONDS):
            raise ConnectionError("the broker does not answer")
        try:
            if self._producer is None:
                self._producer = self._connect().Producer()
            for _ in range(times):
                # All that Celery's protocol needs. `send_task` takes several times as long.
                headers = {"task": TASK, "id": secrets.token_hex(8)}
                self._producer.publish([[], {}, {}], queue_name(device_kind), headers=headers)
        except Exception as error:
            self._producer = None
            raise ConnectionError(f"the broker cannot be reached: {error}") from error
        finally:
            self._lock.release()

    def check(self) -> None:
        """Send a message and drop it, since a broker that is full or read-only still answers."""
        with self._connect() as connection, connection.SimpleQueue("ftml.probe") as queue:
            queue.put({}, retry=False)
            queue.clear()

    def _connect(self) -> Any:
        connection = self.celery.connection_for_write(transport_options={"max_retries": 0})
        connection.default_channel  # noqa: B018  Opening it is what connects.
        return connection


def _transport(settings: Settings) -> dict[str, Any]:
    url = settings.broker_url or f"sqlite:///{settings.home / 'broker.sqlite'}"
    scheme, _, path = url.removeprefix("sqla+").partition(":///")
    # The read and write URLs outrank another project's CELERY_BROKER_URL; `broker_url` does not.
    if scheme == "sqlite":
        private.make_home(settings.home)
        return {
            "broker_read_url": "embedded",
            "broker_write_url": "embedded",
            "broker_transport": "ftml.service.queue.sqlite_transport:SqliteTransport",
            "broker_transport_options": {"path": path, "lease_seconds": settings.lease_seconds},
        }
    if url.startswith("rediss://"):
        url = _verifying(url)
    timeouts = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
    return {
        "broker_read_url": url,
        "broker_write_url": url,
        "broker_transport_options": timeouts | {"socket_keepalive": True},
    }


def _verifying(url: str) -> str:
    """kombu accepts any certificate unless the URL says otherwise."""
    address, _, query = url.partition("?")
    options = {"ssl_cert_reqs": "required"} | dict(parse_qsl(query))
    verified = not options["ssl_cert_reqs"].lower().endswith("none")
    return f"{address}?{urlencode({'ssl_check_hostname': verified} | options)}"
