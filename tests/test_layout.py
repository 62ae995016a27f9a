"""The shape of the package. `lint-imports` holds its layers in order."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

import grimp

from tests import toys

# These hold a file for each chapter or command.
LONG_FOLDERS = {"maialab/course/exercises", "maialab/course/explorers", "maialab/cli/commands"}


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("maialab", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert any(imports.values())
    TopologicalSorter(imports).prepare()


def test_no_folder_holds_over_sixteen_python_files():
    files = Counter(path.parent.relative_to(toys.ROOT).as_posix() for path in toys.ROOT.glob("maialab/**/*.py"))
    assert files and {folder for folder, count in files.items() if count > 16} <= LONG_FOLDERS


def test_a_class_name_has_one_meaning():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in toys.ROOT.glob("maialab/**/*.py"))
    names = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert names and [name for name, count in names.items() if count > 1] == []
