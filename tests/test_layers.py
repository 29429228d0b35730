"""Data flows one way: a part imports only those before it, and no modules import each other."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = """runtime plan linalg design loss penalty model solver certify fit fit/path fit/ridge fit/textbook
fit/nonconvex fit/leave_one_out bindings"""
PARTS = """_types _warnings _cpu _core _native _results _summary _inputs losses penalties _rows _fits _solvers _engine
_selection _dask _reading _proximal _functions _report _estimators plot reference __init__ __main__"""


def imports():
    package = ROOT / "python/proxfit"
    files = {
        ".".join(file.relative_to(package).with_suffix("").parts): file for file in package.rglob("*.py*")
    }
    files = {name: file for name, file in files.items() if file.suffix != ".pyc"}
    graph = {name: set() for name in files}
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "proxfit":
                for alias in node.names:
                    whole = f"{node.module}.{alias.name}".removeprefix("proxfit.")
                    module = whole.rpartition(".")[0]
                    options = whole, f"{whole}.__init__", module, f"{module}.__init__", "__init__"
                    graph[name].add(next(option for option in options if option in files))
    return graph


def test_no_modules_import_each_other():
    graph = imports()
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


def test_a_part_imports_only_those_before_it():
    def place(module):
        return PARTS.split().index(module.partition(".")[0])

    assert [(own, used) for own, each in imports().items() for used in each if place(used) > place(own)] == []


def test_a_folder_includes_only_those_before_it():
    place = FOLDERS.split().index
    for file in (ROOT / "cpp").rglob("*.?pp"):
        own = file.parent.relative_to(ROOT / "cpp").as_posix()
        used = re.findall(r'^#include "(.*)/', file.read_text("utf-8"), re.MULTILINE)
        assert [folder for folder in used if place(folder) > place(own)] == [], file
