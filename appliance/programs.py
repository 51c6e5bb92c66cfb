"""Running the machine's own programs."""

import subprocess

from appliance.errors import Refused


class Failed(Refused):
    def __init__(self, program: str, status: int, output: str) -> None:
        self.output = output
        self.last_words = output.splitlines()[-1] if output else f"exit status {status}"
        super().__init__(f"{program} failed: {self.last_words}")


def run(*command: object, given: str = "", timeout: float | None = 60) -> str:
    """Returns its output."""
    words = [*map(str, command)]
    try:
        done = subprocess.run(
            words, input=given, capture_output=True, text=True, errors="replace", timeout=timeout, check=False
        )
    except FileNotFoundError:
        raise Refused(f"{words[0]} is not installed") from None
    except subprocess.TimeoutExpired:
        raise Refused(f"{words[0]} has not finished in {timeout} seconds") from None
    if done.returncode:
        raise Failed(words[0], done.returncode, f"{done.stdout}\n{done.stderr}".strip())
    return done.stdout
