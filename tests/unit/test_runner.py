"""Tests the runner of `make test` on a few dummy tests."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.lab.paths import CHECKOUT
from tests.runner import times
from tests.runner.journal import Journal, fingerprint
from tests.runner.running import run
from tests.runner.stages import Stage
from tests.support import failures

MODULE = """
from pathlib import Path
import pytest

@pytest.mark.parametrize("name", {names})
def test(name):
    with Path(__file__).with_name("ran").open("a") as ran:
        print(name, file=ran)
    if Path(__file__).with_name("interrupt-" + name).exists():
        raise KeyboardInterrupt
    assert not Path(__file__).with_name("fail-" + name).exists()
"""


@pytest.fixture
def suite(tmp_path, monkeypatch):
    monkeypatch.setattr(failures, "FAILURES", tmp_path / "failures")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("LAB_SHUFFLE", raising=False)
    monkeypatch.chdir(CHECKOUT)
    for names in "ab", "cd":
        (tmp_path / f"test_{names}.py").write_text(MODULE.format(names=list(names)))
    return Stage("suite", (sys.executable, "-m", "pytest", "-p", "tests.conftest", str(tmp_path)))


def play(suite, tmp_path, tree="same"):
    """Returns the stages that failed and the tests that ran."""
    (tmp_path / "ran").write_text("")
    journal = Journal(tmp_path / "journal")
    journal.begin(tree)
    return run([suite], journal, 2), "".join(sorted((tmp_path / "ran").read_text().split()))


def test_a_run_goes_on_with_what_has_not_passed_unless_the_tree_has_changed(suite, tmp_path):
    for order in "fail-a", "interrupt-c":
        (tmp_path / order).touch()
    assert play(suite, tmp_path) == (["suite"], "abc")
    for order in "fail-a", "interrupt-c":
        (tmp_path / order).unlink()
    assert play(suite, tmp_path) == ([], "acd")
    assert play(suite, tmp_path, "changed") == ([], "abcd")

    [kept] = (tmp_path / "failures").glob("*/suite.log")
    assert "FAILED" in kept.read_text()


def test_two_processes_run_each_test_once_and_a_failure_in_either_fails_the_stage(suite, tmp_path):
    (tmp_path / "fail-d").touch()
    assert play(replace(suite, gateways=1), tmp_path) == (["suite"], "abcd")
    journal = Journal(tmp_path / "journal")
    assert "suite" not in journal.passed()

    times.write("test", 1, journal.entries(), tmp_path / "times.json")
    written = json.loads((tmp_path / "times.json").read_text())
    assert (list(written["stages"]), len(written["tests"])) == (["suite"], 4)


def test_a_module_that_cannot_be_loaded_fails_its_stage(suite, tmp_path):
    (tmp_path / "test_broken.py").write_text("import nothing_of_the_kind")
    assert play(suite, tmp_path) == (["suite"], "")


def test_any_edit_changes_the_tree_but_a_build_does_not(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / ".gitignore").write_text("built\n")
    seen = [fingerprint(tmp_path)]
    for name, text in ("built", "1"), ("source", "1"), ("source", "2"):
        (tmp_path / name).write_text(text)
        seen.append(fingerprint(tmp_path))
    assert (seen[0] == seen[1], len(set(seen))) == (True, 3)


def test_only_the_oldest_evidence_gives_way(tmp_path, monkeypatch):
    monkeypatch.setattr(failures, "FAILURES", tmp_path)
    old = [tmp_path / f"2000{number:04}" for number in range(failures.MOST_KEPT)]
    for each in old:
        each.mkdir()
    new = failures.new_directory("a test[with/odd name]")
    assert sorted(tmp_path.iterdir()) == [*old[1:], new]


@pytest.mark.parametrize("cores", [1, 2])
def test_a_lab_with_two_gateways_runs_beside_no_other_lab(tmp_path, capsys, cores):
    journal = Journal(tmp_path / "journal")
    journal.begin(None)
    assert run([Stage("one", ("true",), gateways=1), Stage("pair", ("true",), gateways=2)], journal, cores) == []
    names = [line.partition(":")[0].removesuffix("-2") for line in capsys.readouterr().out.splitlines()]
    assert names == [*["one"] * 2 * cores, "pair", "pair"]
