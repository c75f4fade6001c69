"""Imports point one way: a layer uses only itself and the layers before it."""

import ast
import importlib.util
from pathlib import Path

import numlift

PACKAGE = Path(numlift.__file__).parent
LAYERS = [
    {"_stored", "_version", "errors"},
    {"ir"},
    {"ops"},
    {"capture"},
    {"passes"},
    {"transforms"},
    {"engines"},
    None,  # Everything else is the public interface.
    {"examples"},
    {"cli", "__main__"},
]


def layer_of(module):
    part = module.partition(".")[2].partition(".")[0]
    named = (number for number, parts in enumerate(LAYERS) if parts and part in parts)
    return next(named, LAYERS.index(None))


def imports():
    """Each import in the package, wherever it stands, as (importer, imported)."""
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        importer, package = ".".join(parts), ".".join(parts[:-1])
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((importer, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                yield from ((importer, f"{source}.{alias.name}") for alias in node.names)


def test_no_layer_imports_a_later_one():
    internal = [pair for pair in imports() if pair[1].partition(".")[0] == "numlift"]
    assert internal
    assert [pair for pair in internal if layer_of(pair[0]) < layer_of(pair[1])] == []
