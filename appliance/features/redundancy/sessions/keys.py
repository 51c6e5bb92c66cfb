"""Derives all that the tunnel needs from the group's secret, so that the config needs nothing else.

A gateway is known by its identity, which is its own address on the group's first link.
"""

import hashlib
import hmac
from base64 import b64encode
from dataclasses import dataclass, field
from ipaddress import IPv6Address


@dataclass(frozen=True, slots=True)
class Keys:
    root: str = field(repr=False)  # in hex

    @classmethod
    def from_secret(cls, secret: str) -> "Keys":
        """This is slow on purpose, to hinder guessing. All releases must derive the same keys."""
        return cls(hashlib.scrypt(secret.encode(), salt=b"appliance sessions 1", n=2**14, r=8, p=2, dklen=32).hex())

    def _derive(self, purpose: str) -> bytes:
        return hmac.digest(bytes.fromhex(self.root), purpose.encode(), "sha256")

    @property
    def preshared(self) -> str:
        return b64encode(self._derive("preshared")).decode()

    def private(self, identity: str) -> str:
        return b64encode(self._derive(f"private {identity}")).decode()

    def address(self, identity: str) -> str:
        """Returns a gateway's address in the tunnel. It is link-local, so it can clash with no route of the site."""
        return str(IPv6Address(b"\xfe\x80" + bytes(6) + self._derive(f"address {identity}")[:8]))

    def badge(self, identity: str) -> str:
        """Returns what a gateway says in its hellos. Anyone can repeat a badge, but only WireGuard admits a partner."""
        return f"{identity} {self._derive(f'badge {identity}')[:8].hex()}"

    def identity_in(self, badge: str) -> str | None:
        """Returns whose badge this is, or None if it was not made with our secret."""
        identity = badge.partition(" ")[0]
        return identity if hmac.compare_digest(badge.encode(), self.badge(identity).encode()) else None
