"""Logging: to the journal with searchable fields, or to the terminal when run by hand."""

import os
import sys
import syslog
from typing import Any

import structlog
from structlog.typing import EventDict, FilteringBoundLogger
from systemd import journal

log: FilteringBoundLogger = structlog.get_logger()

_PRIORITIES = {"info": syslog.LOG_INFO, "warning": syslog.LOG_WARNING}


def _write(_: Any, level: str, entry: EventDict) -> EventDict:
    event, trace = entry.pop("event"), entry.pop("exception", None)
    message = " ".join([event, *(f"{name}={str(value)!r}" for name, value in entry.items())])
    if trace:
        message += f"\n{trace}"
    if "JOURNAL_STREAM" in os.environ:
        fields = {name.upper(): str(value) for name, value in entry.items()}
        journal.send(message, PRIORITY=_PRIORITIES.get(level, syslog.LOG_ERR), SYSLOG_IDENTIFIER="applianced", **fields)
    else:
        print(f"{level}: {message}", file=sys.stderr)
    raise structlog.DropEvent


def start_logging() -> None:
    structlog.configure(processors=[structlog.processors.format_exc_info, _write], cache_logger_on_first_use=True)
