"""Logs to the journal with searchable fields, or to the terminal when applianced is run by hand.

Every line of the log is also kept in memory as an event, for `applianctl events`.
"""

import json
import os
import sys
import syslog
import time
from collections import deque
from contextlib import suppress
from typing import Any

import structlog
from structlog.typing import EventDict, FilteringBoundLogger
from systemd import journal

from appliance.core.errors import Refused
from appliance.core.programs import run
from appliance.core.text import plain

MAX_EVENTS = 10_000
_EVENTS_RECALLED = 1000
_IDENTIFIER = "applianced"
_PRIORITIES = {"info": syslog.LOG_INFO, "warning": syslog.LOG_WARNING}

# The oldest event comes first. An event's `id` is its time in microseconds, raised if necessary so that the ids always
# increase.
events: deque[dict[str, Any]] = deque(maxlen=MAX_EVENTS)


def _write(_: Any, level: str, entry: EventDict) -> str:
    name, trace, now = plain(entry.pop("event")), entry.pop("exception", None), time.time()
    details = {key: plain(str(value)) for key, value in entry.items() if value is not None}
    number = max(int(now * 1e6), events[-1]["id"] + 1 if events else 0)
    event = {"id": number, "time": now, "level": level, "event": name, "details": details}
    events.append(event)
    message = " ".join([name, *(f"{key}={value!r}" for key, value in details.items())])
    if trace:
        message += f"\n{trace}"
    if "JOURNAL_STREAM" not in os.environ:
        return f"{level}: {message}"
    fields = {key.upper(): value for key, value in details.items()} | {"APPLIANCE_EVENT": json.dumps(event)}
    journal.send(message, PRIORITY=_PRIORITIES.get(level, syslog.LOG_ERR), SYSLOG_IDENTIFIER=_IDENTIFIER, **fields)
    raise structlog.DropEvent


log: FilteringBoundLogger = structlog.wrap_logger(None, processors=[structlog.processors.format_exc_info, _write])


def write_apart(identifier: str, message: str, **fields: str) -> None:
    """Logs a line under another identifier than applianced's, and does not keep it as an event."""
    if "JOURNAL_STREAM" in os.environ:
        journal.send(plain(message), PRIORITY=syslog.LOG_INFO, SYSLOG_IDENTIFIER=identifier, **fields)
    else:
        print(f"{identifier}: {plain(message)}", file=sys.stderr)


def start_logging() -> None:
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr), cache_logger_on_first_use=True)
    if "JOURNAL_STREAM" in os.environ:
        with suppress(Refused):
            _recall_events()


def _recall_events() -> None:
    """Reads earlier events back from the journal, since people often look for what led up to a restart."""
    options = "--system", "--output=cat", "--output-fields=APPLIANCE_EVENT", f"--lines={_EVENTS_RECALLED}"
    for line in run("journalctl", *options, f"SYSLOG_IDENTIFIER={_IDENTIFIER}", "_UID=0").splitlines():
        with suppress(ValueError):
            events.append(json.loads(line))
