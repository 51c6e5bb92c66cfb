"""Turns the three files of the section `api` into a TLS context that admits only clients with a certificate."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from appliance.core.errors import Refused


@dataclass(frozen=True, slots=True)
class Credentials:
    """The texts of the files."""

    certificate: str
    private_key: str = field(repr=False)
    client_authority: str


@contextmanager
def _as_file(text: str) -> Iterator[str]:
    """OpenSSL reads a key only from a file. This one is never on a disk."""
    with os.fdopen(os.memfd_create("pem"), "w") as file:
        file.write(text)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}"


def _refuse_passphrase() -> str:
    raise Refused("the API's private_key has a passphrase", 'remove it with "openssl pkey -in OLD -out NEW"')


def server_context(credentials: Credentials) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # A site may name an authority below its root.
    try:
        with _as_file(credentials.certificate) as certificate, _as_file(credentials.private_key) as private_key:
            context.load_cert_chain(certificate, private_key, _refuse_passphrase)
    except ssl.SSLError as error:
        why = (error.reason or "one of them is not PEM").lower().replace("_", " ")
        hint = "give a certificate and its own key, both as PEM"
        raise Refused(f"the API cannot use its certificate and private_key: {why}", hint) from None
    try:
        with _as_file(credentials.client_authority) as authorities:
            context.load_verify_locations(authorities)
    except ssl.SSLError:
        raise Refused("the API's client_authority holds no whole certificate", "save it as PEM") from None
    if context.cert_store_stats()["crl"]:
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    return context
