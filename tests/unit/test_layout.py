"""Tests which modules may import which, and that a feature can be removed."""

import ast
import re
import shutil
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

from appliance.features import FEATURES

ROOT = Path(__file__).parents[2]
TESTS = ROOT / "tests"
# Each folder of appliance/ may import only those before it.
LAYERS = [
    *("core", "config", "policy", "fabric", "linux", "hardware", "capture", "system"),
    *("runtime", "links", "peers", "gateway", "api", "diagnosis", "cli", "features", "daemon"),
]
SHARED = {"support", "lab"}
# Each of these modules tests the folder that is named with it, so it may import that folder.
TESTED = {"dataplane/test_bench_rigs.py": "bench", "unit/test_runner.py": "runner"}


def imported_names(path):
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{each.name}" for each in node.names)


def is_allowed(importer, name):
    top, *parts = name.split(".")
    if top != "tests" or not parts:
        return True
    if any(part == "conftest" or part.startswith("test_") for part in parts):
        return False
    own = "runner" if importer == "conftest.py" else importer.partition("/")[0]
    return parts[0] in {own, TESTED.get(importer), *SHARED}


def test_no_module_imports_a_test_or_a_conftest_or_another_level():
    modules = {str(path.relative_to(TESTS)): path for path in TESTS.rglob("*.py")}
    assert [
        f"{importer} imports {name}"
        for importer, path in modules.items()
        for name in imported_names(path)
        if not is_allowed(importer, name)
    ] == []


def imports_of_the_product():
    """Yields pairs of a module and a name that it imports. Both are split into their parts below appliance/."""
    for path in ROOT.glob("appliance/*/**/*.py"):
        for name in imported_names(path):
            if name.startswith("appliance.") and name != "appliance.VERSION":
                yield path.relative_to(ROOT / "appliance").with_suffix("").parts, name.split(".")[1:]


def feature_of(parts):
    return parts[1] if parts[0] == "features" and parts[1:] and parts[1] in FEATURES else None


def test_imports_point_one_way():
    # Any layer may import features/__init__.py, because it only lists the features and imports nothing.
    imports = [(own, other) for own, other in imports_of_the_product() if other[0] != "features" or feature_of(other)]
    assert [(own, other) for own, other in imports if LAYERS.index(other[0]) > LAYERS.index(own[0])] == []


def test_only_its_own_folder_imports_a_feature():
    assert [
        (own, other) for own, other in imports_of_the_product() if feature_of(other) not in {None, feature_of(own)}
    ] == []


def test_reading_a_config_needs_nothing_of_the_daemon():
    code = "import sys; from appliance.config.reader import top_keys; top_keys(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert {name.split(".")[1] for name in loaded if name.startswith("appliance.")} == {"core", "config", "features"}
    assert not {"asyncio", "nftables", "pyroute2", "pyverbs", "structlog", "systemd"} & {*loaded}


def test_the_gateway_works_without_the_features(tmp_path):
    """Removes every feature except netfilter, whose rules also guard the gateway's own services."""
    shutil.copytree(ROOT / "appliance", tmp_path / "appliance")
    listing = tmp_path / "appliance/features/__init__.py"
    for name in FEATURES.keys() - {"netfilter"}:
        shutil.rmtree(listing.with_name(name))
        listing.write_text(re.sub(f'(?m)^    "{name}": .*\n', "", listing.read_text()))
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/support").symlink_to(TESTS / "support")
    (tmp_path / "conftest.py").write_text("from tests.support.daemon.fixtures import namespace, rig")
    (tmp_path / "test_it.py").write_text(
        """
from tests.support.daemon.rig import CONFIG

def test_it(rig):
    rig.start()
    for command in "--help", "status", "counters", "set-mtu eth0 1500", "config schema":
        assert rig.run(command).exit_code == 0
    setup = "setup -y --ethernet 00:09.0 --pkey 0x7fff --bridge --ethernet-address 192.0.2.1/24"
    written = rig.run(setup)
    assert (written.exit_code, "metrics" in written.stdout) == (0, False)
    assert "--management" not in rig.run("setup --help").stdout
    assert '"lldp" is not a setting' in rig.apply(CONFIG + "lldp: on").stderr
    assert 'there is no command "drain"' in rig.run("drain").stderr
"""
    )
    for name in "dataplane", "package":  # The rig reads files from these folders.
        (tmp_path / name).symlink_to(ROOT / name)
    subprocess.run([sys.executable, "-m", "pytest", "-q", "test_it.py"], cwd=tmp_path, check=True)
