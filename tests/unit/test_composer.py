"""Tests that our YAML composer and the scanner's fast paths give the same results as unmodified ruamel.yaml."""

import warnings

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import Reader

from appliance.config.syntax.composer import Excess, compose

WORDS = st.sampled_from(
    [*"aaab1", "10.0.0.0/8", "fe80::1", "fe80::", "::1", "1-2", "-1", "a b", '"a:b"', '""', "'a'", "é", "&x a", "*x"]
)


def collections(inner):
    def written(brackets, items):
        return st.builds(
            lambda before, comma, found, after: f"{before}{brackets[0]}{comma.join(found)}{after}{brackets[1]}",
            st.sampled_from(["", "", "", "&x ", "!t "]),
            st.sampled_from([", ", ", ", ",", " , ", ",\n  ", ", # c\n  # d\n  "]),
            st.lists(items, max_size=3),
            st.sampled_from(["", "", "", " ", ","]),
        )

    entries = st.tuples(st.sampled_from(["k", "k", '"k"']) | inner, st.sampled_from([": ", ": ", ":  ", ":"]), inner)
    return written("[]", inner) | written("{}", entries.map("".join))


LINES = st.tuples(
    st.sampled_from(["k: ", "k: ", "k:\n  - ", "k:\n- ", "k:\n  # c\n\n  - j: ", "# c\n", "- ", "k: |\n # c\n ", ""]),
    collections(st.recursive(WORDS, collections, max_leaves=4)),
    st.sampled_from(["\n", "\n", " # c\n", "#c\n", "\n\n # c\n#\n", " # c\u2028", ": v\n", ""]),
).map("".join)
ITEMS = st.tuples(
    st.sampled_from(["- ", "- ", "- k: ", "- k: ", "  k: ", "  k: ", "  - ", "  - ", '-  "k": ', "   k: ", "-", "k: "]),
    st.sampled_from(["a", "a", "fe80::1", '"::"', "[a, b]", "{k: [a]}", ""]) | WORDS,
    st.sampled_from(["\n"] * 6 + [" \n", " # c\n", "#c\n", "\n\n # c\n", " # c\x85"]),
).map("".join)
TEXTS = st.lists(LINES, min_size=1, max_size=3) | st.lists(ITEMS, min_size=2, max_size=6)


def ours(node):
    return node.start, node.end, *content(node, ours)


def theirs(node):
    return node.start_mark.index, node.end_mark.index, *content(node, theirs)


def content(node, describe):
    if isinstance(node.value, str):
        return node.style, node.value
    parts = [[*map(describe, each)] if isinstance(each, tuple) else describe(each) for each in node.value]
    return type(node).__name__, node.flow_style, parts


def outcome(read, describe):
    try:
        return (root := read()) and describe(root)
    except MarkedYAMLError as error:
        return error.problem, error.problem_mark.line, error.problem_mark.column


@settings(max_examples=500)
@given(TEXTS, st.integers(0, 80), st.sampled_from([""] * 12 + [*'{}[]:,#"\t\n -?']))
@example(["%YAML 1.1\n---\nk: {a: fe80::1, b: [1, 2]}\n"], 0, "")
@example(["k: 1\n---\nk: 2\n"], 0, "")
@example(["k: &x [&x a, b]\nj: *x\n"], 0, "")
@example(["k:\n- a: b\n  c: [d]\n- e\n-\n- f\n  g\n- {a: b}\n- h\nj: - a\n   - b\n"], 0, "")
@example(["k: [a] {b: c}\n"], 0, "")
def test_nodes_and_errors_are_those_of_the_library(lines, position, damage):
    text = "".join(lines)
    text = text[:position] + damage + text[position:]
    try:
        found = outcome(lambda: compose(text).root, ours)
    except Excess as excess:
        assert "a value that contains it" in excess.args[1]  # noqa: PT017
        return
    with warnings.catch_warnings(action="ignore"):  # The library warns if an anchor is defined twice.
        assert found == outcome(lambda: YAML(typ="safe", pure=True).compose(text), theirs)


@pytest.mark.parametrize(("inner", "depth"), [("a", 1), ("[a]", 2), ("{k: a}", 2), ("{k: [a]}", 3)])
def test_a_row_counts_toward_the_depth(inner, depth):
    compose("- " * (20 - depth) + inner)
    with pytest.raises(Excess, match="nested too deeply"):
        compose("- " * (21 - depth) + inner)


def test_a_row_counts_toward_what_aliases_stand_for():
    text = "- &x {a: b, c: [" + "1, " * 994 + "1]}\n" + "- *x\n" * 100
    compose(text)
    with pytest.raises(Excess, match="more than 100000"):
        compose(text.replace("[", "[1, "))


@pytest.mark.parametrize(
    "text",
    [
        "# a remark\n" * 2000 + "[a]",
        "{from: [" + "192.0.2.1, " * 2000 + '"::1"], to: ib0}',
        "- 192.0.2.1\n" * 2000,
        "- {to: default}  # a remark\n" * 2000,
        "- to: default\n  via: [a]\n\n" * 2000,
    ],
    ids=["comments", "row", "words", "rows", "block"],
)
def test_simple_forms_are_not_read_character_by_character(monkeypatch, text):
    steps, forward = [], Reader.forward
    monkeypatch.setattr(Reader, "forward", lambda reader, length=1: (steps.append(length), forward(reader, length)))
    compose(text)
    assert sum(steps) < 50
