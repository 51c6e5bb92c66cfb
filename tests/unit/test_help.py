"""Tests help, manual pages, completion, colour, and who may run which command."""

import grp
import re
import shlex
import subprocess
from contextlib import closing, suppress

import click
import pytest

from appliance.api import interface
from appliance.cli import manual
from appliance.cli.commands import applianctl
from appliance.daemon import control
from appliance.daemon.service import Service
from appliance.runtime.runtime import Runtime
from tests.support.daemon.rig import CONFIG
from tests.support.daemon.terminal import ROOT, Terminal, call_as, install
from tests.support.system import DEADLINE
from tests.unit.command_lines import parse

CONTEXTS = list(manual.walk())


@pytest.mark.parametrize("context", CONTEXTS, ids=lambda context: context.command_path)
def test_every_command_has_help_with_examples_that_parse(context, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = context.get_help()
    assert max(map(len, text.splitlines())) <= 80
    assert "--json" in text
    assert not [line for line in text.partition("Commands:")[2].splitlines() if line.endswith("...")]
    examples = re.findall(rf"^ +({context.command_path}\b.*)", text, re.MULTILINE)
    assert examples
    for example in examples:
        with suppress(click.exceptions.Exit):
            parse(applianctl, shlex.split(re.split(" [|>] ", example)[0])[1:])
    assert f"`{context.command_path.removeprefix('applianctl ')}" in (ROOT / "docs/applianctl.md").read_text()


def test_the_manual_pages_are_sound(tmp_path):
    manual.write(tmp_path)
    pages = {}
    for page in tmp_path.glob("man/*/*"):
        done = subprocess.run(
            ["groff", "-man", "-Tascii", "-P-cbou", "-ww", page], capture_output=True, text=True, check=True
        )
        assert done.stderr == "", page
        pages[page.stem] = " ".join(done.stdout.split())
    assert len(pages) == len(CONTEXTS) + 1
    assert "--confirm-within SECONDS Undo it" in pages["applianctl-config-apply"]
    assert "idle_timeout Seconds without" in pages["appliance.yaml"]


def test_bash_and_zsh_complete_commands_links_and_peers(rig):
    rig.start()
    rig.add_host(11)
    manual.write(share := rig.directory / "share")
    script = f"source {share}/bash-completion/completions/applianctl\n"
    for line in ("config ro", "set-mtu i", "peers 198.", "set-mode 0x", "set-mode ib0 d"):
        script += f"COMP_WORDS=(applianctl {line}) COMP_CWORD={len(line.split())} COMPREPLY=()\n"
        script += "_applianctl_completion applianctl; echo ${COMPREPLY[*]}\n"
    done = subprocess.run(
        ["bash", "-c", script], env=install(rig.directory), capture_output=True, text=True, timeout=DEADLINE, check=True
    )
    assert done.stdout.splitlines() == ["rollback", "ib0", "198.51.100.11", "0x020000000000010b", "datagram"]

    (rig.directory / ".zshrc").write_text(
        f"fpath+=({share}/zsh/vendor-completions); autoload compinit; compinit -u; PS1='ready '"
    )
    with Terminal(rig.directory, "zsh -i", ZDOTDIR=str(rig.directory)) as terminal:
        terminal.expect("ready ", "applianctl set-mtu 198\t")
        terminal.expect(".51.100.11")


def test_colour_only_on_a_terminal(rig):
    rig.start()
    for command, variables, has_colour in [
        ("status", {}, True),
        ("status", {"NO_COLOR": "1"}, False),
        ("status | cat", {}, False),
    ]:
        with Terminal(rig.directory, f"applianctl {command}", **variables) as terminal:
            assert terminal.finish() == 0
            assert ("\x1b" in terminal.output, "Health: ok" in click.unstyle(terminal.output)) == (has_colour, True)


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("statsu", 2, 'did you mean "status"?'),
        ("set-mtu ib0 1500 --dryrun", 2, "Did you mean --dry-run?"),
        ("config check /", 1, "Is a directory"),
        ("config check /dev/zero", 1, "larger than 16 MB"),
        ("config schema >/dev/full", 1, "No space left"),
        ("config check $(printf '\\377')", 1, "No such file"),
        ("events --since never", 1, "not a length of time"),
        ("support-bundle /absent/x", 1, "cannot create"),
    ],
)
def test_never_a_traceback(tmp_path, command, status, words):
    with Terminal(tmp_path, f"applianctl {command}") as terminal:
        assert (terminal.finish(), words in terminal.output) == (status, True), terminal.output
        assert not re.search("Traceback|Exception|internal error", terminal.output)


def test_the_group_may_read_and_only_root_may_change(rig, monkeypatch):
    monkeypatch.setattr(control, "READING_GROUP", "users")
    rig.directory.chmod(0o755)
    rig.start()
    member, socket = grp.getgrnam("users").gr_gid, rig.directory / "control.sock"
    assert call_as(member, socket, "GetStatus")["health"] == "ok"
    assert call_as(member, socket, "SetMtu", target="eth0", mtu="1500").startswith("only root and admins may")
    assert "join the group" in call_as(65533, socket, "GetStatus")
    assert rig.config_file.read_text() == CONFIG


def test_the_interface_files_describe_every_method(tmp_path):
    described = {
        each.name: (set(each.parameters), each.description.endswith("For admins.")) for each in interface.calls()
    }
    with closing(Runtime(tmp_path)) as runtime:
        served = Service(runtime, tmp_path / "config.yaml").control
    assert described == {
        name: (set(served.parameters_of(method)), method.needs_admin) for name, method in served.methods.items()
    }
