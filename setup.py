"""Adds the dataplane and the units to the wheel, on a machine that can build the dataplane."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

LIBRARIES = "libdpdk >= 24.11", "libibverbs", "libmnl", "libpcap", "libsystemd >= 257"
FILES = Path("package/files")

CAN_BUILD = all(map(shutil.which, ("cc", "meson", "pkg-config"))) and not subprocess.call(["pkg-config", *LIBRARIES])


class BuildWithDataplane(build_py):
    def run(self) -> None:
        super().run()
        if not CAN_BUILD:
            self.warn("the dataplane is left out; package/build-packages lists what it needs")
            return
        with tempfile.TemporaryDirectory() as built:
            for command in (["setup", built, "dataplane", "-Dtests=false", "-Dwerror=false"], ["compile", "-C", built]):
                # Without pip's PYTHONPATH, which would hide Debian's meson from its own Python. Without
                # MAKEFLAGS too: under `make -j` they name descriptors that pip has closed, which crashes GCC's linker.
                subprocess.run(["env", "-u", "PYTHONPATH", "-u", "MAKEFLAGS", "meson", *command], check=True)
            for name in "appliance-dataplane", "appliance-confine.so":
                shutil.copy(Path(built, name), Path(self.build_lib, "appliance"))


class Gateway(Distribution):
    def has_ext_modules(self) -> bool:
        return CAN_BUILD


def system_files() -> list[tuple[str, list[str]]]:
    """pip makes its own launchers."""
    files = (path for path in sorted(FILES.glob("lib*/**/*")) if path.is_file())
    return [(str(path.parent.relative_to(FILES)), [str(path)]) for path in files]


setup(
    distclass=Gateway,
    cmdclass={"build_py": BuildWithDataplane},
    data_files=system_files() if CAN_BUILD else [],
    options={"build": {"build_base": "build/setuptools", "force": True}},
)
