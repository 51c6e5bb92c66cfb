"""What the modules under tests/ may import from one another."""

import ast
from importlib.util import resolve_name
from pathlib import Path

TESTS = Path(__file__).parents[1]
SHARED = {"support", "lab"}
# Each of these is a test of what it imports.
TESTED = {"dataplane/test_bench_rigs.py": "bench", "unit/test_runner.py": "runner"}


def imported_names(path):
    package = ".".join(path.relative_to(TESTS.parent).parent.parts)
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
