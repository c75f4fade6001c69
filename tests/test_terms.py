"""Each class name has one meaning, and identifiers use the field's standard terms."""

import ast
import collections
import functools
import re
from pathlib import Path

import numlift

PACKAGE = Path(numlift.__file__).parent

# `nl.core` offers its own class under the name of the internal one that it wraps.
DOUBLED = {"Builder", "Primitive"}

# Only words with no other use here. "Pass", "lane", "host" and "total" have one, and are left out.
STANDARD_TERMS = {
    "footprint": "access set",
    "forecast": "inferred signature",
    "hopeful": "speculated",
    "lasting": "external",
    "law": "distribution family",
    "lesson": "correction",
    "meeting": "collective",
    "recall": "rematerialisation",
    "rival": "may-alias",
    "seat": "worker slot",
    "shelf": "free list",
    "shelves": "free lists",
    "slab": "accumulator block",
    "tenant": "alias",
    "turn": "iteration",
    "variant": "specialisation",
}


@functools.cache
def nodes_by_file():
    return {
        path.relative_to(PACKAGE).as_posix(): list(ast.walk(ast.parse(path.read_bytes())))
        for path in sorted(PACKAGE.rglob("*.py"))
    }


def identifiers(nodes):
    """The names of variables, attributes, parameters, functions, classes and imports."""
    found = (
        getattr(node, field, None) for node in nodes for field in ("id", "attr", "arg", "name")
    )
    return {name for name in found if isinstance(name, str)}


def private_words(identifier):
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", identifier.replace("u_turn", ""))
    forms = (form for word in words for form in (word.lower(), word.lower().removesuffix("s")))
    return STANDARD_TERMS.keys() & forms


def test_no_two_classes_share_a_name():
    files = collections.defaultdict(list)
    for file, nodes in nodes_by_file().items():
        for node in nodes:
            if isinstance(node, ast.ClassDef):
                files[node.name.lstrip("_")].append(file)
    shared = {name: found for name, found in files.items() if len(found) > 1}
    assert {name: found for name, found in shared.items() if name not in DOUBLED} == {}
    assert {name: len(found) for name, found in shared.items()} == dict.fromkeys(DOUBLED, 2)


def test_no_identifier_or_file_name_holds_a_private_word():
    found = [
        f"{file}: in {name}, write {STANDARD_TERMS[word]!r} for {word!r}"
        for file, nodes in nodes_by_file().items()
        for name in sorted({file, *identifiers(nodes)})
        for word in private_words(name)
    ]
    assert found == []


def test_private_words_are_found_in_any_spelling_but_not_inside_other_words():
    for name in ["_SLAB_BYTES", "RivalSet", "count_turns", "ops/laws/__init__.py"]:
        assert private_words(name)
    for name in ["returns", "invariant", "arrival", "flaw", "is_u_turn"]:
        assert not private_words(name)
