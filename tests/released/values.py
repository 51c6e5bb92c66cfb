"""Lists the values that the product reads from a stored config.

No command shows all of them, so this module imports the config reader.
"""

import dataclasses
import shutil
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from appliance.config.claims import VirtualAddress
from appliance.config.reader import all_sections
from appliance.config.startup import convert_to_utf8, load_if_valid


def _leaves(value, path):
    if isinstance(value, tuple | list):
        for number, each in enumerate(value):
            yield from _leaves(each, f"{path}[{number}]")
        yield f"{path}.length", len(value)
    elif dataclasses.is_dataclass(value) and not _is_one_word(value):
        for field in dataclasses.fields(value):
            if field.compare:
                yield from _leaves(getattr(value, field.name), f"{path}.{field.name}".removeprefix("."))
    else:
        yield path, value


def _is_one_word(value):
    """Returns whether the value is compared by its written form, as a GUID, a port or a range is."""
    if isinstance(value, VirtualAddress):  # Its fields are recorded, and its written form leaves out the link.
        return False
    return "__str__" in vars(type(value)) and not any(isinstance(each, tuple) for each in dataclasses.astuple(value))


def values_in(file):
    """Returns lines like `links[0].mtu = 9000`, for each value in the file and for every default.

    The paths follow the config model. If a field of the model moves, map it to its released path here, and do not
    change the recorded data.
    """
    # applianced converts the file in place when it starts. This converts a copy, to leave the sample unchanged.
    with TemporaryDirectory() as directory:
        convert_to_utf8(stored := Path(shutil.copy(file, directory)))
        loaded = load_if_valid(stored)
    assert loaded, f"{file.name} cannot be read"
    sections = (_leaves(section.of(loaded.config), section.name) for section in all_sections())
    return [f"{path} = {value}" for path, value in chain(_leaves(loaded.config, ""), *sections) if path != "sections"]
