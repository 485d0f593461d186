"""Logs on stderr, without secrets: one JSON object a line, or plain text on a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime

from ftml.service.settings import Settings

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "color_message", "data"}
_OURS = ("ftml", "ftml_api", "ftml_worker")


class _Formatter(logging.Formatter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._redact = settings.redact
        self._plain = sys.stderr.isatty()

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC)
        event = self._redact(record.getMessage())
        fields = {
            name: value if isinstance(value, int | float) else self._redact(str(value))
            for name, value in vars(record).items()
            if name not in _BUILT_IN
        }
        if record.exc_info:
            fields["traceback"] = self._redact(self.formatException(record.exc_info))
        if self._plain:
            pairs = " ".join(f"{name}={value!r}" for name, value in fields.items())
            return f"{time.astimezone():%H:%M:%S} {record.levelname.lower():7} {event} {pairs}"
        header = {
            "time": time.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "event": event,
        }
        return json.dumps(header | fields)


def configure_logs(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(settings))
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.captureWarnings(True)
    for name in _OURS:
        logging.getLogger(name).setLevel(level)
