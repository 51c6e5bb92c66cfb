"""Makes one call to applianced over its control socket."""

import socket
from pathlib import Path
from typing import Any

from appliance.core.errors import Refused
from appliance.core.locations import READING_GROUP
from appliance.core.varlink import exchange

_TIMEOUT = 180
_SEE_STATUS = 'see "systemctl status applianced"'


class Rejected(Refused):
    """A refusal from applianced, with any mistakes in the config that caused it."""

    def __init__(self, message: str, hint: str | None, mistakes: list[dict[str, Any]]) -> None:
        super().__init__(message, hint)
        self.mistakes = mistakes


class Forbidden(Refused):
    """The user may not open the control socket. Unlike other failures, this does not mean that the gateway is down."""


def call(path: Path, method: str, timeout: float = _TIMEOUT, **parameters: object) -> Any:
    try:
        with socket.socket(socket.AF_UNIX) as daemon:
            daemon.settimeout(timeout)
            daemon.connect(str(path))
            reply = exchange(daemon, f"appliance.control.{method}", parameters)
    except (FileNotFoundError, ConnectionRefusedError):
        raise Refused("applianced is not running", _SEE_STATUS) from None
    except PermissionError:
        raise Forbidden(
            "you may not talk to applianced", f'run this as root, or join the group "{READING_GROUP}"'
        ) from None
    except TimeoutError:
        raise Refused(f"applianced has not answered in {timeout} seconds", _SEE_STATUS) from None
    except OSError:
        raise Refused("applianced hung up before it answered", _SEE_STATUS) from None

    if reply.get("error") == "appliance.control.Refused":
        raise Rejected(*(reply["parameters"][name] for name in ("message", "hint", "mistakes")))
    if "error" in reply:
        raise Refused(f"applianced does not understand this command ({reply['error']})", "restart applianced")
    return reply["parameters"]["result"]
