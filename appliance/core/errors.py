"""The errors that are shown to the administrator, and helper functions for their wording."""

from collections.abc import Collection, Iterable, Sequence

END_KERNEL_IPOIB = 'unload Linux\'s own IPoIB with "modprobe -r ib_ipoib ib_iser rpcrdma rdma_ucm rdma_cm ib_cm"'


class Refused(Exception):
    """A request cannot be carried out. The message names the cause, and the hint says what to do about it."""

    kind = "invalid"  # This tells a program whether it is worth trying again. The control socket passes it on.

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}; {self.hint}" if self.hint else self.message


class NotAllowed(Refused):
    kind = "forbidden"


class Stale(Refused):
    kind = "stale"

    def __init__(self) -> None:
        super().__init__("someone else has changed the config meanwhile", 'see "applianctl config history"')


class Waiting(Exception):
    """The config is valid, but something that it names is not there yet."""


def suggestion(word: str, choices: Iterable[str], otherwise: str | None = None) -> str:
    """Returns a hint that offers the closest choice. If none is close, it is `otherwise` or a list of all choices."""
    from difflib import get_close_matches

    known = list(choices)
    if near := get_close_matches(word[:100].lower(), known, n=1):
        return f'did you mean "{near[0]}"?'
    return otherwise or f"use {listed(known, 'or')}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def listed(words: Iterable[object], conjunction: str = "and") -> str:
    *others, last = map(str, words)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def abridged(words: Sequence[object], conjunction: str = "and") -> str:
    """Works like `listed`, but of a long list it gives only the first few and the number of the others."""
    return listed(words if len(words) <= 4 else [*words[:3], f"{len(words) - 3} more"], conjunction)


def unknown_vrf(name: str, known: Collection[str]) -> Refused:
    return Refused(f'there is no VRF called "{name}"', suggestion(name, known))
