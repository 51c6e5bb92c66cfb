"""Sends traffic between two namespaces of the hosts guest, and prints what happened as JSON.

    python3 /opt/traffic tcp source=ethernet destination=enhanced address=198.51.100.13 size=20000000

One process holds both ends, so nothing has to wait for a listener. The first argument names a module
here, and the rest go to its run().
"""

import importlib
import json
import sys


def parse(value: str) -> object:
    try:
        return json.loads(value)
    except ValueError:
        return value


kind, *settings = sys.argv[1:]
arguments = {name: parse(value) for name, _, value in (setting.partition("=") for setting in settings)}
print(json.dumps(importlib.import_module(kind).run(**arguments)))
