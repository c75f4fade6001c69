"""The public names and signatures are promises. After adding one, run this file to pin it."""

import inspect
import re
from pathlib import Path

import numlift as nl

PINNED = Path(__file__).with_name("public_names.txt")
MODULES = {"nl": nl, "nl.core": nl.core, "nl.errors": nl.errors}
MODULES["nl.distributed"] = nl.distributed
MODULES["nl.mcmc"] = nl.mcmc
MODULES["nl.grid"] = nl.grid
MODULES["nl.random"] = nl.random
MODULES["nl.stats"] = nl.stats
MODULES |= {f"nl.stats.{name}": getattr(nl.stats, name) for name in ("bijectors", "supports")}
# What only numlift's own transforms use, though no underscore says so.
INTERNAL = {"free_symbols", "with_sizes", "result_types", "scope", "defines", "relaxed"}
INTERNAL |= {"bind", "cost", "cost_for", "effect", "runs_in_python"}


def signature(function):
    """Without annotations, which may be respelled."""
    found = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def describe(name, thing):
    if isinstance(thing, type) and issubclass(thing, Exception):
        yield f"{name}: {', '.join(base.__name__ for base in thing.__bases__)}"
    elif isinstance(thing, type):
        yield name + signature(thing)
        for member in sorted({*dir(thing), *inspect.get_annotations(thing)} - INTERNAL):
            if not member.startswith("_") and not member.endswith("_rule"):
                yield from describe(f"{name}.{member}", getattr(thing, member, None))
    else:
        yield name + signature(thing) if inspect.isfunction(thing) else name


def surface():
    return [
        line
        for prefix, module in MODULES.items()
        for name in sorted(module.__all__)
        for line in describe(f"{prefix}.{name}", getattr(module, name))
    ]


def test_the_public_names_and_signatures_are_those_promised():
    assert surface() == PINNED.read_text(encoding="utf-8").splitlines()


def test_a_star_import_leaves_the_names_of_other_libraries_alone():
    assert {"numpy", "random", "stats"}.isdisjoint(nl.__all__)
    assert {"numpy", "random", "stats"} <= set(dir(nl))


def test_the_reference_shows_each_name_or_its_module():
    pages = (PINNED.parents[1] / "docs/api").glob("*.md")
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    wanted = {f"nl.{name}" for name in nl.__all__} - {"nl.__version__"} | MODULES.keys() - {"nl"}
    assert wanted <= {f"nl.{name}" for name in re.findall(r"^::: numlift\.(.+)", text, re.M)}


def test_each_name_and_method_has_a_docstring():
    names = re.findall(r"^nl\.([\w.]+)", PINNED.read_text(encoding="utf-8"), re.M)
    assert [name for name in names if not is_documented(name)] == []


def is_documented(name):
    thing = nl
    for part in name.split("."):
        thing = getattr(thing, part, None)
    if inspect.isroutine(thing) or isinstance(thing, property):
        return bool(inspect.getdoc(thing))
    # A class needs its own, where a method may inherit one. The rest are plain fields.
    return bool(thing.__doc__) if isinstance(thing, type) or inspect.ismodule(thing) else True


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n", encoding="utf-8")
