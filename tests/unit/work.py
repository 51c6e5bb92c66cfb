"""Measures work in a way that does not depend on the machine's speed."""

import sys


def steps(function, *arguments):
    """Calls the function, and returns how many lines, calls and returns Python has traced in it."""
    count = 0

    def note(*_):
        nonlocal count
        count += 1
        return note

    earlier = sys.gettrace()
    sys.settrace(note)
    try:
        function(*arguments)
    finally:
        sys.settrace(earlier)
    return count
