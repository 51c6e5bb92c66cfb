"""Finds out when the API's certificates and revocation lists run out, after which clients are turned away."""

import re
import ssl
import time
from collections.abc import Iterator, Mapping

from appliance.core.programs import run
from appliance.features.https_api.tls import Credentials

_WARNING_DAYS = 14
_COMMANDS = {"CERTIFICATE": ("x509", "-enddate"), "X509 CRL": ("crl", "-nextupdate")}


def _ends(text: str, kind: str) -> Iterator[float]:
    for block in re.findall(f"-----BEGIN {kind}-----.*?-----END {kind}-----", text, re.DOTALL):
        date = run("openssl", *_COMMANDS[kind], "-noout", given=f"{block}\n").strip().partition("=")[2]
        if date != "NONE":
            yield ssl.cert_time_to_seconds(date)


def read_ends(credentials: Credentials) -> dict[str, float]:
    """Returns the time at which each part runs out. This call blocks."""
    ends = {
        "its certificate": min(_ends(credentials.certificate, "CERTIFICATE"), default=None),
        "its client_authority": max(_ends(credentials.client_authority, "CERTIFICATE"), default=None),
        "a revocation list": min(_ends(credentials.client_authority, "X509 CRL"), default=None),
    }
    return {name: end for name, end in ends.items() if end is not None}


def warnings(ends: Mapping[str, float], now: float) -> Iterator[str]:
    for name, end in ends.items():
        if end < now + _WARNING_DAYS * 86400:
            when = f"{'expired' if end < now else 'expires'} on {time.strftime('%Y-%m-%d', time.gmtime(end))}"
            yield f"api: {name} {when}; replace the file, and apply the config again"
