"""Runs other programs, and turns their failures into errors for the administrator."""

import subprocess
import threading
from subprocess import PIPE

from appliance.core.errors import Refused

# Between fork and exec, a child process holds a copy of each of our file descriptors. Code that needs its `close` to
# take effect at once must hold this lock for as long as its descriptor is open.
starting = threading.Lock()


class Failed(Refused):
    def __init__(self, program: str, status: int, output: str) -> None:
        self.output = output
        self.last_line = output.splitlines()[-1] if output else f"exit status {status}"
        super().__init__(f"{program} failed: {self.last_line}")


def run(*command: object, given: str = "", timeout: float | None = 60) -> str:
    """Runs a program with `given` as its input, and returns its output. Raises Refused if it fails or times out."""
    words = [*map(str, command)]
    try:
        with starting:
            child = subprocess.Popen(words, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True, errors="replace")
    except FileNotFoundError:
        raise Refused(f"{words[0]} is not installed") from None
    with child:
        try:
            output, errors = child.communicate(given, timeout)
        except subprocess.TimeoutExpired:
            raise Refused(f"{words[0]} has not finished in {timeout} seconds") from None
        finally:
            child.kill()
    if child.returncode:
        raise Failed(words[0], child.returncode, f"{output}\n{errors}".strip())
    return output
