"""Stores and checks the console's password, of which only a hash is kept.

The hash is on the data partition, and root stays locked in /etc/shadow. So only the console accepts the password, and
ssh and su do not.
"""

import ctypes
import hmac

from appliance.config.store import read_text
from appliance.core.errors import Refused
from appliance.core.files import StagedFile
from appliance.system import image

FILE = "password_hash"
_LONGEST = 256
_MAKE_HASH = 'make one with "openssl passwd -6"'


def _libcrypt() -> ctypes.CDLL:
    library = ctypes.CDLL("libcrypt.so.1")
    library.crypt.restype = library.crypt_gensalt.restype = ctypes.c_char_p
    return library


def _crypt(password: str, setting: str) -> str:
    """Hashes a password. `setting` names the method and the salt, as a hash's start does. A failure starts with "*"."""
    hashed: bytes = _libcrypt().crypt(password.encode(errors="replace"), setting.encode())
    return hashed.decode()


def make_hash(password: str) -> str:
    if not password:
        raise Refused("the password is empty", "type one")
    if not (password.isascii() and password.isprintable()):
        raise Refused("the console's keyboard cannot type this password", "use ASCII letters, digits and punctuation")
    if len(password) > _LONGEST:
        raise Refused("the password is too long", f"use at most {_LONGEST} characters")
    return _crypt(password, _libcrypt().crypt_gensalt(None, ctypes.c_ulong(0), None, 0).decode())


def parse_hash(text: str) -> str:
    """Checks and returns a password hash. No error message quotes the text, which may be the password itself."""
    hashed = text.strip()
    if not hashed.startswith("$") or _libcrypt().crypt_checksalt(hashed.encode()):
        raise Refused("it holds no password hash, or one of a weak kind", _MAKE_HASH)
    of_nothing = _crypt("", hashed)
    if len(of_nothing) != len(hashed) or of_nothing.count("$") != hashed.count("$"):
        raise Refused("its hash is cut short, or followed by something else", _MAKE_HASH)
    if of_nothing == hashed:
        raise Refused("it holds the hash of an empty password", _MAKE_HASH)
    return hashed


def is_set() -> bool:
    return (image.DATA / FILE).exists()


def stage(hashed: str) -> StagedFile:
    return StagedFile(image.DATA / FILE, f"{hashed}\n")


def matches(password: str, hashed: str) -> bool:
    """If the hash is damaged, no password matches."""
    return hmac.compare_digest(_crypt(password, hashed).encode(), hashed.encode())


def is_right(password: str) -> bool:
    return matches(password, read_text(image.DATA / FILE).strip())
