"""Rules of the package's layout that import-linter's layers do not hold."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
NODES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): list(
        ast.walk(ast.parse(path.read_text("utf-8")))
    )
    for path in (ROOT / "jaxlogit").rglob("*.py")
}


def test_no_two_classes_share_a_name():
    classes = [x for nodes in NODES.values() for x in nodes if isinstance(x, ast.ClassDef)]
    counts = Counter(each.name.lstrip("_") for each in classes)
    assert [name for name, count in counts.items() if count > 1] == []


def imported_by(module):
    """Imports inside functions count, and so do those for type checking."""
    for node in NODES[module]:
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            for each in node.names:
                submodule = f"{node.module}.{each.name}"
                yield submodule if submodule in NODES else node.module


def test_no_files_import_each_other_in_a_circle():
    TopologicalSorter({module: set(imported_by(module)) for module in NODES}).prepare()
