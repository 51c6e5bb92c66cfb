"""Checks a public key of OpenSSH. A key that was cut short when it was pasted could otherwise lock its owner out."""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress

from appliance.core.errors import Refused

# The number of fields in each type of key, with the type's own name.
_FIELDS = {
    "ssh-ed25519": 2,
    "ssh-rsa": 3,
    **{f"ecdsa-sha2-nistp{bits}": 3 for bits in (256, 384, 521)},
    "sk-ssh-ed25519@openssh.com": 3,
    "sk-ecdsa-sha2-nistp256@openssh.com": 4,
}
_SHORTEST_RSA = 2048
_HINT = 'paste the one line of a file such as id_ed25519.pub, which starts like "ssh-ed25519 AAAA"'


def _fields(blob: bytes) -> Iterator[bytes]:
    while blob:
        end = 4 + int.from_bytes(blob[:4], "big")
        if end > len(blob):
            raise ValueError
        yield blob[4:end]
        blob = blob[end:]


def parse_public_key(text: str) -> str:
    """Returns the key without its comment. No message quotes the text, which may be a private key."""
    kind, encoded, *rest = *text.split(), "", ""
    if kind not in _FIELDS:
        has_options = any(word in _FIELDS for word in (encoded, *rest))
        raise Refused("this is not a public key of ssh", "remove what stands before it" if has_options else _HINT)
    if any(word in _FIELDS for word in rest):
        raise Refused("these are several keys in one", "write them as a list")
    with suppress(ValueError):
        fields = list(_fields(b64decode(encoded, validate=True)[:4096]))
        if len(fields) == _FIELDS[kind] and fields[0] == kind.encode():
            if kind == "ssh-rsa" and int.from_bytes(fields[2], "big").bit_length() < _SHORTEST_RSA:
                raise Refused(f"this key has fewer than {_SHORTEST_RSA} bits", 'make one with "ssh-keygen -t ed25519"')
            return f"{kind} {encoded}"
    raise Refused("this key is cut short or damaged", _HINT)
