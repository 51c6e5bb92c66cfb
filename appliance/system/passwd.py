"""The image's `passwd` command. Debian's own cannot work there, because /etc is read-only."""

import os
import sys

import click

from appliance.core.errors import Refused
from appliance.system import image, password, prompts


@click.command("passwd", context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("user", default="root")
@click.option("-s", "--stdin", is_flag=True, help="Read it as one line from standard input.")
def main(user: str, stdin: bool) -> None:
    """Set root's password, for which the console asks. ssh takes only keys."""
    try:
        if os.geteuid():
            raise Refused("only root may set the password", "run it as root, or with sudo")
        if user != "root":
            raise Refused("this sets only root's password", 'give another user a "password_hash" in the config')
        password.stage(password.make_hash(prompts.read_secret("")) if stdin else prompts.ask_for_new_hash()).commit()
    except Refused as refusal:
        sys.exit(f"passwd: {refusal}")
    lasts = ", until this boot ends" if image.runs_from_memory() else ""
    print(f"The console asks for this password from now on{lasts}.")
