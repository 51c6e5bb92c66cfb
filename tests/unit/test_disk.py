"""Tests that a power cut or a full disk during a change leaves either the old config or the new one intact."""

import asyncio
import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

import pytest

from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime
from tests.support.daemon.rig import CONFIG
from tests.support.system import eventually, sh

NARROW = CONFIG.replace("9000", "1500")


def move_config(rig, directory):
    rig.config_file = directory / "config.yaml"
    rig.config_file.write_text(CONFIG)
    (rig.directory / "narrow.yaml").write_text(NARROW)
    rig.start()


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    sh(f"mount -t tmpfs -o size=256k none {disk}")
    yield disk
    sh(f"umount --lazy {disk}")


def fill(disk, pages_left=0):
    with suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(4096))
    os.truncate(disk / "ballast", (disk / "ballast").stat().st_size - 4096 * pages_left)


@pytest.mark.parametrize("command", ["set-mtu eth0 1500", "config apply {}/narrow.yaml"])
def test_a_disk_that_fills_at_any_step_refuses_the_change(small_disk, rig, command):
    move_config(rig, small_disk)
    for pages_left in range(10):
        fill(small_disk, pages_left)
        done = rig.run(f"{command.format(rig.directory)} --confirm-within 1h")
        if done.exit_code == 0:
            break
        assert "No space left on device\nhint: " in done.stderr
        assert rig.config_file.read_text() == rig.run("config show").stdout == CONFIG
        assert (rig.dataplane.settings["eth0"]["mtu"], rig.json("status")["unconfirmed"]) == (9000, None)
        assert {path.name for path in small_disk.rglob("*")} == {"ballast", "config.yaml", "history", "00000001.yaml"}
    assert (pages_left, rig.config_file.read_text()) == (4, NARROW)


def test_a_full_disk_does_not_stop_the_timer(small_disk, rig):
    move_config(rig, small_disk)
    rig.run("set-mtu eth0 1500 --confirm-within 2")
    fill(small_disk)
    eventually(lambda: rig.dataplane.settings["eth0"]["mtu"] == 9000)
    assert rig.config_file.read_text() == CONFIG


def test_a_disk_that_fails_after_the_rename_gets_the_old_config_back(rig, monkeypatch):
    def fsync(descriptor):
        if rig.config_file.read_text() == NARROW and stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    rig.start()
    monkeypatch.setattr(os, "fsync", fsync)
    assert "Input/output error" in rig.run("set-mtu eth0 1500").stderr
    assert (rig.config_file.read_text(), rig.dataplane.settings["eth0"]["mtu"]) == (CONFIG, 9000)


class Disk:
    """Records what a power cut would leave before and after each fsync. Data that was not synced counts as lost."""

    def __init__(self, directory: Path, monkeypatch):
        self.states = []
        self._directory = directory
        self._synced = {path.stat().st_ino: path.read_bytes() for path in self._files()}
        self.names_synced = self._state()
        monkeypatch.setattr(os, "fsync", self._fsync)

    def _files(self):
        return [path for path in self._directory.rglob("*") if path.is_file()]

    def _state(self):
        return {path.relative_to(self._directory): self._synced.get(path.stat().st_ino, b"") for path in self._files()}

    def _fsync(self, descriptor):
        path = Path(f"/proc/self/fd/{descriptor}").readlink()
        if not path.is_relative_to(self._directory):
            return
        self.states.append(self._state())
        if path.is_file():
            self._synced[path.stat().st_ino] = path.read_bytes()
        elif path == self._directory:
            self.names_synced = self._state()
        self.states.append(self._state())


def boot(directory: Path, state) -> RunningConfig:
    async def load():
        runtime = Runtime(directory / "run")
        running = RunningConfig(directory / "config.yaml", runtime)
        running.load()
        runtime.close()
        return running

    for name, content in state.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return asyncio.run(load())


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("command", ["set-mtu eth0 1500", "config apply {}/narrow.yaml"])
def test_a_power_cut_at_any_step(rig, monkeypatch, command, waits):
    (directory := rig.directory / "data").mkdir()
    move_config(rig, directory)
    disk = Disk(directory, monkeypatch)
    assert rig.run(command.format(rig.directory) + " --confirm-within 1h" * waits).exit_code == 0
    assert disk.names_synced[Path("config.yaml")].decode() == NARROW

    found = []
    for number, state in enumerate(disk.states):
        running = boot(rig.directory / f"boot{number}", state)
        assert (running.problem, running.history.revision(0)[1]) == (None, running.text)
        assert (running.fallback.waiting is not None) == (waits and running.text == NARROW)
        if running.fallback.waiting:
            assert running.fallback.text() == CONFIG
        found.append(running.text)
    assert set(found) == {CONFIG, NARROW}
