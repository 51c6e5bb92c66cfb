"""Tests the commands, configs and links that the README, docs/ and our messages give to a newcomer."""

import ast
import re
import shlex
import textwrap
from contextlib import suppress

import click
import pytest

from appliance.cli.commands import applianctl
from appliance.config.reader import read_config
from tests.support.daemon.terminal import ROOT
from tests.unit.command_lines import parse

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
# These sections are added to each example that does not have them itself.
ASSUMED = {
    "version": "1",
    "ethernet": "{eth0: {port: eno2, addresses: [192.0.2.2/24]}, eth1: {port: eno3, addresses: [203.0.113.129/25]}}",
    "infiniband": "{ib0: {addresses: [198.51.100.2/24]}}",
}


def each_match(pattern):
    found = [(page, each) for page in PAGES for each in re.findall(pattern, page.read_text(), re.MULTILINE)]
    assert found
    return pytest.mark.parametrize(("page", "text"), found, ids=[page.stem for page, _ in found])


@each_match(r"^(?:# | {4}|.* ssh \S+ )applianctl ((?:.*\\\n)*.+)")
def test_a_command_is_understood(page, text):
    with suppress(click.exceptions.Exit):
        parse(applianctl, shlex.split(re.split(" [|>] ", text.replace("\\\n", ""))[0], comments=True))


def test_a_command_in_a_cure_is_understood():
    nodes = (node for file in ROOT.glob("appliance/**/*.py") for node in ast.walk(ast.parse(file.read_text())))
    messages = (str(node.value) for node in nodes if isinstance(node, ast.Constant))
    cures = {cure for text in messages if text[:1] != "#" for cure in re.findall(r'"applianctl ([^"]+)"', text)}
    assert {"confirm", "config apply FILE"} <= cures
    for cure in cures:
        parse(applianctl, cure.split())


@each_match(r"```yaml\n([^`]+)```")
def test_a_config_is_accepted(page, text):
    text = textwrap.dedent(text)
    assumed = [f"{key}: {value}\n" for key, value in ASSUMED.items() if not re.search(f"^{key}:", text, re.MULTILINE)]
    read_config("".join(assumed) + text, page.name, "gw1")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], path
