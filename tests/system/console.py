"""Plays a person at the gateway's console, who waits for the next prompt before typing again."""

import re

from tests.lab.machine import BOOT_TIMEOUT
from tests.lab.sockets import connect
from tests.lab.waiting import wait_until

from .machines import console, sh

PASSWORD = "correct horse $6$ battery"
ASKS, ASKS_NEW, ASKS_AGAIN = "Password for root: ", "New password: ", "Retype new password: "
REFUSES, WAITS, SHELL = "Press Enter to try again.", "Press Enter to log in.", ":~# "


def hash_of(password):
    """Hashes the password with the command that the manual gives."""
    return sh("openssl", "passwd", "-6", "-stdin", input=password)


def answer(lab, keys, *endings):
    """Types the keys, and returns the output up to the first of the endings, by default any prompt of the login."""
    ending = re.compile("|".join(map(re.escape, endings or (ASKS, ASKS_NEW, ASKS_AGAIN, REFUSES, SHELL))).encode())
    with connect(lab.directory / "gateway.console.sock", timeout=BOOT_TIMEOUT) as line:
        line.sendall(keys.encode())
        seen = b""
        while not (found := ending.search(seen)):
            received = line.recv(4096)
            assert received, seen
            seen += received
    return seen[: found.end()].decode(errors="replace")


def press_enter(lab, *endings):
    """Presses Enter once the current boot has asked for it. The firmware prints "BdsDxe" at the start of each boot."""
    wait_until(lambda: "Press Enter" in console(lab).rpartition("BdsDxe")[2], "the console's banner", BOOT_TIMEOUT)
    return answer(lab, "\r", *endings)


def log_in(lab, password=PASSWORD):
    assert press_enter(lab).endswith(ASKS)
    assert answer(lab, f"{password}\r").endswith(SHELL)


def log_out(lab):
    assert "uid=0(root)" in answer(lab, "id; exit\r", WAITS)


def assert_opens_with(lab, password=PASSWORD):
    log_in(lab, password)
    log_out(lab)


def press_together(lab, *keys):
    lab.gateway.tell_qemu("send-key", keys=[{"type": "qcode", "data": key} for key in keys])


def type_at_screen(lab, *keys, until):
    for key in keys:
        press_together(lab, key)
    wait_until(lambda: until in lab.gateway.run("cat /dev/vcs1"), f'the screen to say "{until}"')


def assert_screen_opens_with(lab, letters):
    type_at_screen(lab, until="Press Enter")
    type_at_screen(lab, "ret", until=ASKS)
    type_at_screen(lab, *letters, "ret", until=SHELL)
    type_at_screen(lab, *"exit", "ret", until="Press Enter")
