"""The two services as pip installs them, perhaps on a machine that can only check configs."""

import os
import sys
from pathlib import Path
from typing import NoReturn

_CURE = "it needs Debian 13 with the packages in package/build-packages; install those, and then this anew"


def applianced() -> int:
    # Debian's bindings to verbs, nftables and systemd, which a virtual environment would not see.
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
