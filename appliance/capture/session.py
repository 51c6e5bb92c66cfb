"""Starts a capture or a trace in the dataplane, and reads its records.

The dataplane ends the capture when our connection closes, so it ends even if this program is killed.
"""

import binascii
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from appliance.capture.filters import compile_filter
from appliance.capture.records import Record, parse_records
from appliance.capture.verdicts import Verdicts, watch_verdicts
from appliance.core.errors import Refused, suggestion
from appliance.core.varlink import exchange

_TIMEOUT = 60
_SEE_JOURNAL = 'see "journalctl -u appliance-dataplane"'


class CaptureSession:
    def __init__(self, connection: socket.socket) -> None:
        self.lost = 0  # the number of records that were lost because they came faster than we read them
        self.kind: str | None = None  # the kind of the captured link, if one was named
        self.verdicts: Verdicts | None = None  # set for a trace, once applianced has set up netfilter
        self._connection = connection

    def start(self, link: str | None, expression: str, stack: ExitStack, **settings: object) -> None:
        program = compile_filter(expression)
        state = self._call("GetState")
        kinds = {each["name"]: each["kind"] for each in state["links"]}
        if link is not None:
            if link not in kinds:
                hint = suggestion(link, kinds) if kinds else 'see "applianctl status"'
                raise Refused(f'the dataplane has no link called "{link}"', hint)
            self.kind = kinds[link]
        if settings["trace"] and state["netfilter_state"] and kinds:
            vrfs = {each["name"]: each.get("vrf") or "default" for each in state["links"]}
            self.verdicts = stack.enter_context(watch_verdicts(vrfs))
        self._call("StartCapture", link=link, filter=program, **settings)

    def read(self) -> list[Record]:
        """Returns the records that have arrived since the last call, without waiting for more."""
        reply = self._call("ReadCapture")
        self.lost += reply["lost"]
        return list(parse_records(binascii.a2b_base64(reply["records"])))

    def _call(self, method: str, **parameters: object) -> Any:
        given = {name: value for name, value in parameters.items() if value is not None}
        try:
            reply = exchange(self._connection, f"appliance.dataplane.{method}", given)
        except OSError:
            raise Refused("the dataplane has stopped", _SEE_JOURNAL) from None
        if "error" in reply:
            raise Refused(reply.get("parameters", {}).get("reason") or f"the dataplane answers {reply['error']}")
        return reply.get("parameters")


@contextmanager
def open_capture(path: Path, link: str | None, expression: str, **settings: object) -> Iterator[CaptureSession]:
    with socket.socket(socket.AF_UNIX) as connection, ExitStack() as stack:
        connection.settimeout(_TIMEOUT)
        try:
            connection.connect(str(path))
        except PermissionError:
            raise Refused("only root may look at packets", "run it as root, or with sudo") from None
        except OSError:
            raise Refused("the dataplane is not running", _SEE_JOURNAL) from None
        session = CaptureSession(connection)
        session.start(link, expression, stack, **settings)
        yield session
