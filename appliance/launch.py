"""Starts the two services when pip has installed them. If the machine cannot run them, it says what is missing."""

import os
import sys
from pathlib import Path
from typing import NoReturn

_CURE = "it needs Debian 13 with the packages in package/build-packages; install those, and then this anew"


def applianced() -> int:
    # Debian's bindings to verbs, nftables and systemd are here, where a virtual environment would not look.
    sys.path.append("/usr/lib/python3/dist-packages")
    try:
        from appliance.daemon import main
    except (ImportError, SyntaxError) as error:
        sys.exit(f"error: applianced cannot run here ({error}): {_CURE}")
    return main()


def dataplane() -> NoReturn:
    program = Path(__file__).with_name("appliance-dataplane")
    if not program.exists():
        sys.exit(f"error: the dataplane was not built: {_CURE}")
    os.execv(program, [program.name, *sys.argv[1:]])
