"""Imports point one way: no layer uses a later one, and no modules form a cycle."""

import ast
import functools
import graphlib
import importlib.util
from pathlib import Path

import pytest

import numlift

PACKAGE = Path(numlift.__file__).parent
# For each package, its parts from the lowest layer up. `None` stands for all that are not named.
LAYERS = {
    "numlift": [
        {"_loading", "_records", "_stored", "_version", "errors"},
        {"ir"},
        {"ops"},
        {"passes"},
        {"capture"},
        {"transforms"},
        {"overloads"},
        {"engines"},
        None,  # The public interface.
        {"examples"},
        {"cli", "__main__"},
    ],
    "numlift.engines.native": [
        {"plan"},
        {"llvm"},
        {"runtime"},
        {"emit"},
        {"prepare"},
        {"fusion"},
        {"schedule"},
        {"lower"},
        {"passes"},
        None,
    ],
    "numlift.engines.native.runtime": [{"os"}, {"core"}, {"python"}, None],
}


@functools.cache
def imports():
    """For each module, the package's modules that it imports: anywhere, and for types too."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__") for name in paths}
    found = {}
    for name, path in paths.items():
        imported = found[name.removesuffix(".__init__")] = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                source = importlib.util.resolve_name(relative, name.rpartition(".")[0])
                inner = (f"{source}.{alias.name}" for alias in node.names)
                imported.update(each if each in modules else source for each in inner)
        imported &= modules
    return found


@pytest.mark.parametrize("package", LAYERS)
def test_no_layer_imports_a_later_one(package):
    layers = LAYERS[package]

    def layer_of(module):
        part = module.removeprefix(package)[1:].partition(".")[0]
        named = (number for number, parts in enumerate(layers) if parts and part in parts)
        return next(named, layers.index(None))

    pairs = [
        (importer, imported)
        for importer, all_imported in imports().items()
        for imported in all_imported
        if f"{importer}.".startswith(f"{package}.") and f"{imported}.".startswith(f"{package}.")
    ]
    assert pairs
    assert [pair for pair in pairs if layer_of(pair[0]) < layer_of(pair[1])] == []


def test_no_modules_form_a_cycle():
    assert len(list(graphlib.TopologicalSorter(imports()).static_order())) == len(imports())
