"""Sets up the WireGuard interface that leads to the partners. Every function here blocks.

Keys are passed to `wg` on its input, so that they never show in the list of processes.
"""

from contextlib import suppress

from appliance.core.errors import Refused
from appliance.core.locations import SESSIONS_INTERFACE
from appliance.core.programs import run
from appliance.features.redundancy.config.sessions import TUNNEL_PORT
from appliance.features.redundancy.sessions.keys import Keys

_MTU = 1400  # With WireGuard's 80 bytes, this fits plain Ethernet and InfiniBand's datagrams.


class Tunnel:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._public: dict[str, str] = {}  # the public key of each partner that is admitted

    def create(self, identity: str) -> None:
        with suppress(Refused):
            run("ip", "link", "delete", SESSIONS_INTERFACE)
        commands = (
            f"link add {SESSIONS_INTERFACE} mtu {_MTU} type wireguard",
            f"address add {self._keys.address(identity)}/64 dev {SESSIONS_INTERFACE} nodad",
            f"link set {SESSIONS_INTERFACE} up",
        )
        run("ip", "-batch", "-", given="\n".join(commands))
        _set("listen-port", TUNNEL_PORT, "private-key", "/dev/stdin", given=self._keys.private(identity))

    def admit(self, partner: str) -> None:
        public = self._public[partner] = run("wg", "pubkey", given=self._keys.private(partner)).strip()
        allowed = self._keys.address(partner)
        _set("peer", public, "allowed-ips", allowed, "preshared-key", "/dev/stdin", given=self._keys.preshared)

    def aim(self, partner: str, address: str) -> None:
        """Tries another way to the partner. WireGuard turns back by itself if the partner is heard on another."""
        with suppress(Refused):  # The twin of a link-local address has gone.
            host = f"[{address}]" if ":" in address else address
            _set("peer", self._public[partner], "endpoint", f"{host}:{TUNNEL_PORT}", timeout=2)

    def dismiss(self, partner: str) -> None:
        _set("peer", self._public.pop(partner), "remove")


def _set(*words: object, given: str = "", timeout: float = 60) -> None:
    run("wg", "set", SESSIONS_INTERFACE, *words, given=given, timeout=timeout)
