"""The log: one line for each record, as text or as JSON, at a verbosity that can change while the process runs.

A record may carry `extra={"facts": {...}}`: the same news as named values, for searching.
"""

import json
import logging
from datetime import UTC, datetime
from enum import StrEnum, auto

from lahar.kube.client import REQUEST_LEVEL

_DECISIONS_FROM = 4
_REQUESTS_FROM = 6


class Format(StrEnum):
    TEXT = auto()
    JSON = auto()


def log_to_standard_error(form: Format, verbosity: int) -> None:
    logging.addLevelName(REQUEST_LEVEL, "TRACE")
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if form is Format.JSON else _Text())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    set_verbosity(verbosity)


def set_verbosity(verbosity: int) -> None:
    """In klog's numbers. Admissions, starts and evictions are logged at every one."""
    usual = logging.DEBUG if verbosity >= _DECISIONS_FROM else logging.INFO
    logging.getLogger("lahar").setLevel(REQUEST_LEVEL if verbosity >= _REQUESTS_FROM else usual)


class _Formatter(logging.Formatter):
    def _facts(self, record: logging.LogRecord) -> dict[str, object]:
        facts = {name: value for name, value in getattr(record, "facts", {}).items() if value is not None}
        return facts | ({"traceback": self.formatException(record.exc_info)} if record.exc_info else {})


class _Json(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        head = {"time": _time_of(record), "level": record.levelname.lower(), "message": record.getMessage()}
        return _encode(head | self._facts(record))


class _Text(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        # A name or a message from the cluster must not be able to start a line of its own.
        parts = [_time_of(record), record.levelname, message if message.isprintable() else _encode(message)]
        return " ".join(parts + [f"{name}={_encode(value)}" for name, value in self._facts(record).items()])


def _time_of(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


_encode = json.JSONEncoder(separators=(",", ":")).encode
