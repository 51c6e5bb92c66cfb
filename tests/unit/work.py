"""A measure of work that does not depend on the machine."""

import sys


def steps(function, *arguments):
    """How many lines of Python it runs."""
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
