"""Lets the image's programs run on the build machine."""

import subprocess
import sys

from appliance.core import locations
from appliance.system import console, image, provision
from tests.support.daemon.rig import CONFIG
from tests.support.daemon.terminal import ROOT, Terminal
from tests.support.system import DEADLINE, sh, write_files


def hash_of(text, method="-6"):
    return sh(f"openssl passwd {method} '{text}'").strip()


class Image:
    """Redirects the image's partitions and /run to a folder, for this process and for the programs that it starts."""

    def __init__(self, directory, monkeypatch):
        self.directory, self.data, self.fat = directory, directory / "data", directory / "efi"
        self.hash_file = self.data / "password_hash"
        self._places = {
            (image, "DATA"): self.data,
            (image, "ESP"): self.fat,
            (image, "ROOT_KEYS"): self.data / "ssh/authorized_keys",
            (console, "FAULTS"): directory / "faults",
            (console, "RECOVERING"): directory / "recovering",
            (locations, "CONFIG_FILE"): self.data / "appliance/config.yaml",
            (locations, "RUN_DIRECTORY"): directory,
        }
        for (module, name), path in self._places.items():
            monkeypatch.setattr(module, name, path)
        monkeypatch.setattr(image, "is_image", lambda: True)
        monkeypatch.setattr(provision, "_VOLUMES", directory / "by-label")
        monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
        self.data.mkdir()
        self.fat.mkdir()
        console.FAULTS.touch()

    def set_up(self, config=CONFIG, keys=None, secret=None):
        files = {"appliance/config.yaml": config, "ssh/authorized_keys": keys}
        files["password_hash"] = secret and hash_of(secret)
        write_files(self.data, {name: text for name, text in files.items() if text is not None})

    def program(self, module):
        lines = [
            f"import pathlib, sys; sys.path.insert(0, '{ROOT}')",
            "import appliance.system.console",
            *(f"{owner.__name__}.{name} = pathlib.Path('{path}')" for (owner, name), path in self._places.items()),
            "appliance.system.image.is_image = lambda: True",
            "import appliance.system.login; appliance.system.login._PENALTY = 0",
            f"from appliance.{module} import main; sys.exit(main())",
        ]
        (self.directory / "program.py").write_text("\n".join(lines))
        return f"{sys.executable} {self.directory}/program.py"

    def terminal(self, module, arguments=""):
        return Terminal(self.directory, f"{self.program(module)} {arguments}")

    def login(self):
        """Runs the console's login. The account that it admits is then in the file `account`."""
        return self.terminal("system.login", f"3 3>{self.directory}/account")

    def passwd(self, arguments, given):
        command = f"{self.program('system.passwd')} {arguments}".split()
        return subprocess.run(command, input=given, capture_output=True, text=True, check=False, timeout=DEADLINE)
