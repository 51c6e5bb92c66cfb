"""One call to applianced."""

import json
import socket
from pathlib import Path
from typing import Any

from appliance.errors import Refused
from appliance.locations import READING_GROUP

Json = dict[str, Any]

_TIMEOUT = 180
_SEE_STATUS = 'see "systemctl status applianced"'


class Rejected(Refused):
    """The daemon's refusal, with the places in the config that caused it."""

    def __init__(self, message: str, hint: str | None, mistakes: list[dict[str, Any]]) -> None:
        super().__init__(message, hint)
        self.mistakes = mistakes


class Forbidden(Refused):
    """It says nothing about the gateway's health."""


def call(path: Path, method: str, patience: float = _TIMEOUT, **parameters: object) -> Any:
    request = {"method": f"appliance.control.{method}", "parameters": parameters}
    try:
        with socket.socket(socket.AF_UNIX) as daemon:
            daemon.settimeout(patience)
            daemon.connect(str(path))
            daemon.sendall(json.dumps(request).encode() + b"\0")
            data = bytearray()
            while not data.endswith(b"\0"):
                if not (received := daemon.recv(2**20)):
                    raise ConnectionResetError
                data += received
    except (FileNotFoundError, ConnectionRefusedError):
        raise Refused("applianced is not running", _SEE_STATUS) from None
    except PermissionError:
        raise Forbidden(
            "you may not talk to applianced", f'run this as root, or join the group "{READING_GROUP}"'
        ) from None
    except TimeoutError:
        raise Refused(f"applianced has not answered in {patience} seconds", _SEE_STATUS) from None
    except OSError:
        raise Refused("applianced hung up before it answered", _SEE_STATUS) from None

    reply = json.loads(data[:-1])
    if reply.get("error") == "appliance.control.Refused":
        raise Rejected(**reply["parameters"])
    if "error" in reply:
        raise Refused(f"applianced does not understand this command ({reply['error']})", "restart applianced")
    return reply["parameters"]["result"]
