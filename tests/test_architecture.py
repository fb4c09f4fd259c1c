"""Imports run downwards, and the core never imports Pyomo."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for path in (ROOT / "pyomo_spca").rglob("*.py")
    if path.name != "__init__.py"
}


def imports(module):
    """Return what a module imports, also inside functions and for type checking."""
    nodes = list(ast.walk(ast.parse(MODULES[module].read_text("utf-8"))))
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return {*plain, *(node.module for node in nodes if isinstance(node, ast.ImportFrom))}


def folder(module):
    """A file beside folders is a layer of its own."""
    package = module.rpartition(".")[0]
    return module if package in ("pyomo_spca", "pyomo_spca.core") else package


def test_the_core_imports_neither_pyomo_nor_the_layers_above_it():
    for module in (name for name in MODULES if name.startswith("pyomo_spca.core.")):
        ours = {name for name in imports(module) if name.startswith("pyomo")}
        assert all(name.startswith("pyomo_spca.core.") for name in ours), module


def test_neither_modules_nor_folders_import_in_a_cycle():
    for layer in (str, folder):
        graph = {layer(module): set() for module in MODULES}
        for module in MODULES:
            graph[layer(module)] |= set(map(layer, imports(module) & set(MODULES))) - {
                layer(module)
            }
        assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_the_manual_names_every_folder():
    named = re.findall(r"`([\w/]+)/`", (ROOT / "docs" / "architecture.md").read_text("utf-8"))
    folders = {path.parent.name for path in MODULES.values()} - {"pyomo_spca"}
    assert folders <= {name.rpartition("/")[2] for name in named}


def test_importing_the_package_loads_neither_scipy_nor_numba():
    code = "import sys, pyomo_spca; print({'scipy', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
