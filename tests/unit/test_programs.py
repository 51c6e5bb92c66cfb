"""Tests applianctl and applianced as real processes."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.system import DEADLINE, eventually

ROOT = Path(__file__).parents[2]


def program(module, *arguments):
    return [
        sys.executable,
        "-c",
        f"import sys; from appliance.{module} import main; sys.exit(main())",
        *map(str, arguments),
    ]


def run(command, **options):
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False, timeout=DEADLINE, **options)


def applianctl(directory, *arguments, **options):
    return run(program("cli", "--socket", directory / "control.sock", *arguments), **options)


def test_check_needs_no_daemon(tmp_path):
    done = applianctl(tmp_path, "config", "check", "configs/basic.yaml")
    assert (done.returncode, done.stdout) == (0, "configs/basic.yaml is valid: 2 links, 0 rules, 1 route.\n")
    done = applianctl(tmp_path, "config", "check", "-", "--json", input="version: 1\nmms: off\n")
    assert (done.returncode, json.loads(done.stdout)["mistakes"][0]["line"]) == (1, 2)
    assert done.stderr.startswith('stdin:2:1: "mms" is not a setting')
    done = applianctl(tmp_path, "config", "check", "absent.yaml")
    assert (done.returncode, done.stderr) == (1, "error: cannot read absent.yaml: No such file or directory\n")


@pytest.mark.parametrize("read", ["IncludedFiles().read", "SiteRules(Path('absent')).check"])
def test_an_included_file_that_another_user_keeps_private_is_refused_with_the_cure(tmp_path, read):
    (file := tmp_path / "site").touch(0o600)
    os.chown(file, 65533, 65533)
    script = (
        "from pathlib import Path; from appliance.config.store import IncludedFiles;"
        f"from appliance.features.netfilter.site_rules import SiteRules; {read}('{file}')"
    )
    as_in_the_unit = "setpriv", "--bounding-set=-all,+net_admin,+net_raw"
    done = run([*as_in_the_unit, sys.executable, "-c", script])
    assert f"Refused: cannot read {file}: Permission denied; make root its owner" in done.stderr


def test_without_a_daemon(tmp_path):
    done = applianctl(tmp_path, "links")
    assert (done.returncode, done.stderr.splitlines()[0]) == (1, "error: applianced is not running")
    done = applianctl(tmp_path, "--json", "status")
    assert (done.returncode, json.loads(done.stdout)["health"]) == (1, "down")
    assert applianctl(tmp_path, "set-mtu", "ib0").returncode == 2


def test_the_cli_starts_without_the_slow_libraries():
    loaded = set(run([sys.executable, "-c", "import sys, appliance.cli; print(*sys.modules)"]).stdout.split())
    assert "click" in loaded
    assert not loaded & {"asyncio", "pyroute2", "rich", "ruamel", "structlog"}
    assert not loaded & {"appliance.cli.status", "appliance.cli.config", "subprocess"}


def test_a_daemon_that_the_watchdog_aborts_says_where_it_was(tmp_path, namespace):
    command = program("daemon", "--config", tmp_path / "config.yaml", "--run-directory", tmp_path)
    with subprocess.Popen(["prlimit", "--core=0", *command], cwd=ROOT, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            eventually((tmp_path / "control.sock").exists)
        finally:
            daemon.send_signal(signal.SIGABRT)
        assert 'appliance/daemon/process.py", line' in daemon.stderr.read()


def test_the_daemon_is_ready_without_a_dataplane_and_survives_bad_requests(tmp_path, namespace):
    command = program("daemon", "--config", tmp_path / "config.yaml", "--run-directory", tmp_path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, socket.socket(socket.AF_UNIX) as client:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(DEADLINE)
        environment = os.environ | {"NOTIFY_SOCKET": str(tmp_path / "notify"), "WATCHDOG_USEC": "60000000"}
        environment.pop("JOURNAL_STREAM", None)
        with subprocess.Popen(command, cwd=ROOT, env=environment) as daemon:
            try:
                assert {systemd.recv(100), systemd.recv(100)} == {b"READY=1", b"WATCHDOG=1"}
                client.settimeout(DEADLINE)
                client.connect(str(tmp_path / "control.sock"))
                for request, answer in {
                    b'{"method":"appliance.control.Fly"}': b"MethodNotFound",
                    b'{"method":"appliance.control.SetMtu","parameters":{"target":"a","mtu":5}}': b"InvalidParameter",
                    b'{"method":"org.varlink.service.GetInterfaceDescription"}': b"method SetMtu",
                }.items():
                    client.sendall(request + b"\0")
                    assert answer in client.recv(65536)
                client.sendall(b"junk\0")
                assert client.recv(100) == b""
                assert "the dataplane is not running" in applianctl(tmp_path, "status").stdout
                assert "already running" in run(command, env=environment).stderr
            finally:
                daemon.terminate()
    assert daemon.returncode == 0
