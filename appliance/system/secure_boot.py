"""Tells whether the firmware would start a signed loader, by the names of the certificates on both sides.

This checks no signature, which is the firmware's job. It finds a loader from an authority that the firmware does not
know or has revoked, before that loader replaces one that works.
"""

import base64
import ssl
import struct
import uuid
from collections.abc import Iterator
from pathlib import Path

from appliance.core.errors import Refused, listed
from appliance.core.programs import run

VARIABLES = Path("/sys/firmware/efi/efivars")
_STATE = "SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_TRUSTED, _REVOKED = (f"{name}-d719b2cb-3d3a-4596-a3bc-dad00e67656f" for name in ("db", "dbx"))
_X509 = uuid.UUID("a5c059a1-94e4-4aa7-87b5-ab155c2bf072").bytes_le


def _variable(name: str) -> bytes:
    try:
        return (VARIABLES / name).read_bytes()[4:]  # The first four bytes are its attributes.
    except FileNotFoundError:
        return b""


def _certificates(lists: bytes) -> Iterator[bytes]:
    """Yields the certificates in a series of UEFI signature lists, and skips the lists of hashes."""
    while lists:
        kind, list_size, header_size, entry_size = struct.unpack_from("<16sIII", lists)
        if kind == _X509:
            # Each entry starts with the GUID of its owner.
            yield from (lists[at + 16 : at + entry_size] for at in range(28 + header_size, list_size, entry_size))
        lists = lists[max(list_size, 28) :]


def _names_in(variable: str) -> set[str]:
    texts = map(ssl.DER_cert_to_PEM_cert, _certificates(_variable(variable)))
    return {run("openssl", "x509", "-noout", "-subject", given=each).strip().removeprefix("subject=") for each in texts}


def _signatures(program: bytes) -> Iterator[bytes]:
    """Yields each PKCS #7 signature of a 64-bit PE program."""
    [header] = struct.unpack_from("<I", program, 0x3C)
    at, size = struct.unpack_from("<II", program, header + 168)
    end = at + size
    while at < end:
        [length] = struct.unpack_from("<I", program, at)
        yield program[at + 8 : at + length]
        at += max((length + 7) & ~7, 8)


def _issuers(program: Path) -> set[str]:
    found: set[str] = set()
    for signature in _signatures(program.read_bytes()):
        text = f"-----BEGIN PKCS7-----\n{base64.encodebytes(signature).decode()}-----END PKCS7-----\n"
        lines = run("openssl", "pkcs7", "-print_certs", "-noout", given=text).splitlines()
        found.update(line.removeprefix("issuer=") for line in lines if line.startswith("issuer="))
    return found


def require_trusted(program: Path) -> None:
    """Raises Refused if Secure Boot is on, and the firmware would not start the program."""
    if _variable(_STATE) != b"\1":
        return
    issuers = _issuers(program)
    if revoked := issuers & _names_in(_REVOKED):
        raise Refused(f"the firmware has revoked {_common_names(revoked)}", "upgrade to a later build")
    if not issuers & _names_in(_TRUSTED):
        hint = "update the firmware or its Secure Boot certificates"
        raise Refused(f"the firmware trusts no signer of the new one ({_common_names(issuers) or 'it has none'})", hint)


def _common_names(names: set[str]) -> str:
    return listed(sorted(f'"{name.rpartition("CN=")[2]}"' for name in names)) if names else ""
