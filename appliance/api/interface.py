"""Reads the one definition of applianced's calls: appliance.control.varlink, and each feature's methods.varlink."""

import re
from dataclasses import dataclass
from pathlib import Path

from appliance import features

INTERFACE = "appliance.control"

_COMMENT = r"((?:^#.*\n)+)"
_METHOD = re.compile(rf"{_COMMENT}method (\w+)\(([^)]*)\) -> \(result: (\S+)\)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    description: str
    parameters: dict[str, str]  # the varlink type of each, such as ?[]string
    result: str


def definition() -> str:
    of_features = (Path(features.__file__).with_name(name) / "methods.varlink" for name in features.FEATURES)
    files = Path(__file__).with_name(f"{INTERFACE}.varlink"), *filter(Path.exists, of_features)
    return "\n".join(file.read_text() for file in files)


def _prose(comment: str) -> str:
    paragraphs = re.sub(r"(?m)^# ?", "", comment).split("\n\n")
    return "\n\n".join(" ".join(each.split()) for each in paragraphs)


def _fields(text: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+): (\([^)]*\)|[^\s,]+)", text))


def introduction() -> str:
    return _prose(definition().partition("\ninterface ")[0])


def calls() -> list[Call]:
    found = _METHOD.findall(definition())
    return [Call(name, _prose(comment), _fields(given), result) for comment, name, given, result in found]


def records() -> dict[str, dict[str, str]]:
    """Returns the fields of each type and each error."""
    found = re.findall(r"^(?:type|error) (\w+) \(((?:[^()]|\([^)]*\))*)\)", definition(), re.MULTILINE)
    return {name: _fields(text) for name, text in found}
