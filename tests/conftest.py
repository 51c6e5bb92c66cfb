import os
import random
from itertools import groupby
from pathlib import Path

import pytest

from tests.runner.journal import VARIABLE, Journal
from tests.runner.plugin import Journalling

pytest.register_assert_rewrite("tests.support")


def pytest_configure(config):
    # The variable is removed, because otherwise a pytest that a test starts would write to the same journal.
    if directory := os.environ.pop(VARIABLE, None):
        config.pluginmanager.register(Journalling(Journal(Path(directory))))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Shuffles the tests if LAB_SHUFFLE=SEED is set, to reveal a test that depends on another.

    The tests of a module stay together, so that they can share their set-up.
    """
    if seed := os.environ.get("LAB_SHUFFLE"):
        chance = random.Random(seed)
        modules = [list(group) for _, group in groupby(items, lambda item: item.path)]
        for each in modules, *modules:
            chance.shuffle(each)
        items[:] = [item for module in modules for item in module]
