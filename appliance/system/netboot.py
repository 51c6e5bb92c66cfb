"""Fetches the URLs on the kernel's command line, over a network that is brought up only for that purpose."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from appliance.config.syntax.document import MAX_FILE_SIZE, decode, within_size
from appliance.core.errors import Refused
from appliance.core.programs import run
from appliance.system import image

_NETWORK_FILE = Path("/run/systemd/network/20-appliance-netboot.network")
_SERVICES = "systemd-networkd.service", "systemd-resolved.service"
_TIMEOUT = 180.0
_ATTEMPT = 15.0


def _boot_port() -> str:
    """Returns networkd's match for the port that booted, or for every Ethernet port if that is not known.

    PXELINUX names the port as BOOTIF=01-MAC, and iPXE can be told to do the same.
    """
    found = re.fullmatch(r"(?:01-)?((?:[0-9a-f]{2}[-:]){5}[0-9a-f]{2})", (image.kernel_option("BOOTIF") or "").lower())
    return f"MACAddress={found[1].replace('-', ':')}" if found else "Type=ether"


@contextmanager
def borrowed_network() -> Iterator[None]:
    _NETWORK_FILE.parent.mkdir(parents=True, exist_ok=True)
    start = f"[Match]\n{_boot_port()}\nKind=!*\n"
    _NETWORK_FILE.write_text(f"{start}[Network]\nDHCP=yes\n[DHCPv4]\nClientIdentifier=mac\n")
    run("systemctl", "start", *_SERVICES, timeout=None)
    try:
        yield
    finally:
        # The ports are set down again, because the config may give them to the dataplane or leave them unused.
        managed = [line.split() for line in run("networkctl", "list", "--no-legend").splitlines()]
        _NETWORK_FILE.unlink()
        run("systemctl", "stop", "systemd-networkd.socket", *_SERVICES, timeout=None)
        for name in (name for _, name, *_, setup in managed if setup != "unmanaged"):
            run("ip", "-batch", "-", given=f"link set dev {name} down\naddress flush dev {name}\n")


def fetch(url: str) -> str:
    return decode(fetch_bytes(url, MAX_FILE_SIZE), url)


def fetch_bytes(url: str, most: int) -> bytes:
    if not url.startswith(("http://", "https://")):
        raise Refused(f"{url} cannot be fetched", "use an http or https URL")
    deadline, reason = time.monotonic() + _TIMEOUT, ""
    while time.monotonic() < deadline:
        try:
            with urlopen(url, timeout=_ATTEMPT) as response:
                body = response.read(most + 1)
                # A truncated config may still be valid, so we check that the whole answer has arrived.
                if len(body) > most or not response.length:
                    return within_size(body, url, most)
                reason = "the answer was cut off"
        except HTTPError as error:
            reason = str(error)
            if error.code < 500:
                break
        except (OSError, HTTPException, ValueError) as error:
            reason = str(error)
        time.sleep(1)
    raise Refused(f"cannot fetch {url}: {reason}", "check the URL, and that DHCP answers on the port that booted")
