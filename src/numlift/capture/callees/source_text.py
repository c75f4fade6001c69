"""Finding the syntax tree of a running function, and proving that it is the right one."""

from __future__ import annotations
import __future__

import ast
import dis
import functools
import inspect
import linecache
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

Function = ast.FunctionDef | ast.Lambda

# These depend on what else was compiled with a function, not on its own text.
_INCIDENTAL = {"CACHE", "EXTENDED_ARG", "NOP", "NOT_TAKEN", "PUSH_NULL", "RESUME"}
_NAMED = {*dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}
_OPERATORS = {"BINARY_OP", "CONTAINS_OP", "IS_OP"}
_FIRST_LINE: dict[str, Any] = {"lineno": 1, "col_offset": 0}

_adopted: dict[str, frozenset[str]] = {}  # By file, the texts that came with pickles.


class Definition(NamedTuple):
    node: Function
    class_name: str | None  # The innermost enclosing class, which mangles private names.


def remember_source(function: object) -> None:
    """Read a function's file now, in case it is edited before the first call."""
    if isinstance(function, FunctionType):
        linecache.getlines(function.__code__.co_filename, function.__globals__)


def texts_behind(function: Any) -> dict[str, set[str]]:
    """By file, the source of a function, and of what else its script or notebook defines."""
    found: dict[str, set[str]] = {}
    roots = list(_functions_of(function))
    script = [f.__globals__ for f in roots if f.__globals__.get("__name__") == "__main__"]
    others = (f for names in script[:1] for x in list(names.values()) for f in _functions_of(x))
    for each in (*roots, *(f for f in others if f.__globals__ is script[0])):
        found.setdefault(each.__code__.co_filename, set()).update(filter(None, _texts(each)))
    return found


def _functions_of(thing: Any, depth: int = 8) -> Iterator[FunctionType]:
    """The Python functions that calling it, or its methods, starts in."""
    cls: Any = type(thing)
    if cls is FunctionType:
        yield thing
        parts = [vars(thing).get("__wrapped__")]
    elif cls in (MethodType, staticmethod, classmethod):
        parts = [thing.__func__]
    elif cls in (property, functools.partial):
        parts = [thing.fget if cls is property else thing.func]
    elif issubclass(cls, type):
        parts = list(vars(thing).values()) if thing.__module__ == "__main__" else []
    else:
        parts = [inspect.getattr_static(thing, "__wrapped__", cls)] if callable(thing) else []
    for part in parts if depth else ():
        yield from _functions_of(part, depth - 1)


def adopt_texts(texts: dict[str, set[str]]) -> None:
    """Take in what ``texts_behind`` found in another process."""
    for file, versions in texts.items():
        _adopted[file] = _adopted.get(file, frozenset()) | versions
        if len(versions) == 1 and file != "<string>" and not linecache.getlines(file):
            (text,) = versions  # For errors to quote. With no time stamp, it is never dropped.
            linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file


def find_definition(function: FunctionType) -> Definition | None:
    """A private copy of the definition, if any text at hand compiles to the function's code."""
    code = function.__code__
    for text in _texts(function):
        for definition in _definitions(text).get((code.co_name, code.co_firstlineno), ()):
            if _same_code(code, compile_definition(definition, code), definition.node):
                return definition._replace(node=_copy(definition.node))
    return None


def _copy(node: Any) -> Any:
    """``copy.deepcopy`` for syntax trees, without its bookkeeping."""
    if isinstance(node, ast.AST):
        return type(node)(**{name: _copy(value) for name, value in vars(node).items()})
    return list(map(_copy, node)) if isinstance(node, list) else node


def _texts(function: FunctionType) -> Iterator[str]:
    file, namespace = function.__code__.co_filename, function.__globals__
    if file.startswith("<frozen "):
        file = namespace.get("__file__") or file
    yield from _adopted.get(file, ())
    yield "".join(linecache.getlines(file, namespace))
    linecache.checkcache(file)  # The module may have been reloaded from a newer file.
    yield "".join(linecache.getlines(file, namespace))
    if file == "<string>" and "-c" in sys.orig_argv[:-1]:
        yield sys.orig_argv[sys.orig_argv.index("-c") + 1]


@functools.lru_cache(maxsize=128)
def _definitions(text: str) -> dict[tuple[str, int], list[Definition]]:
    """Every function in a file, by its name and first line."""
    try:
        pending: list[tuple[ast.AST, str | None]] = [(ast.parse(text), None)]
    except SyntaxError:
        return {}
    found: dict[tuple[str, int], list[Definition]] = {}
    has_lambdas = "lambda" in text
    while pending:
        node, class_name = pending.pop()
        if isinstance(node, ast.ClassDef):
            class_name = node.name
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(Definition(node, class_name))
        elif isinstance(node, ast.FunctionDef):
            line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            found.setdefault((node.name, line), []).append(Definition(node, class_name))
        elif isinstance(node, ast.expr) and not has_lambdas:
            continue
        pending.extend((child, class_name) for child in ast.iter_child_nodes(node))
    return found


def compile_definition(definition: Definition, like: CodeType) -> CodeType:
    """Compile the function alone, in scopes that give it the free variables of ``like``."""
    node, class_name = definition
    module: Any = ast.parse("class Owner:\n def scope(): pass")
    owner, scope = module.body[0], module.body[0].body[0]
    owner.name = class_name or "_"  # A name of underscores mangles nothing.
    scope.args.args = [ast.arg(name, **_FIRST_LINE) for name in like.co_freevars]
    if isinstance(node, ast.Lambda):
        scope.body = [ast.Expr(node, **_FIRST_LINE)]
    elif node.name in like.co_freevars:
        scope.body = [node]
    else:
        scope.body = [ast.Global([node.name], **_FIRST_LINE), node]
    flags = like.co_flags & __future__.annotations.compiler_flag
    code: CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(3):  # Lambdas among the defaults come earlier.
        code = _nested_code(code)[-1]
    return code


def _nested_code(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def all_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for nested in _nested_code(code):
        yield from all_code(nested)


def names_in(code: CodeType) -> frozenset[str]:
    """The globals and the attributes that it mentions, at any depth."""
    return frozenset(name for each in all_code(code) for name in each.co_names)


def global_names(code: CodeType) -> Iterator[str]:
    instructions = (one for each in all_code(code) for one in dis.get_instructions(each))
    return (one.argval for one in instructions if one.opname.endswith("_GLOBAL"))


def _same_code(running: CodeType, compiled: CodeType, node: Function) -> bool:
    found, expected = set(_fingerprint(running)), set(_fingerprint(compiled))
    if found != expected and any(str(item[-1]).startswith("@") for item in found):
        # An import hook, as in a test runner, expanded the asserts with names of its own.
        asserts = [child for child in ast.walk(node) if isinstance(child, ast.Assert)]
        lines = {n for a in asserts for n in range(a.lineno, (a.end_lineno or a.lineno) + 1)}
        return all(place[0] in {None, *lines} for place, *_ in found ^ expected)
    return found == expected


def _fingerprint(code: CodeType) -> Iterator[tuple[Any, ...]]:
    """What each piece of the text does, whichever instructions were chosen for it."""
    count = code.co_argcount + code.co_kwonlyargcount
    yield (code.co_firstlineno,), code.co_varnames[:count]
    instructions = [each for each in dis.get_instructions(code) if each.opname not in _INCIDENTAL]
    for instruction, following in zip(instructions, [*instructions[1:], None], strict=True):
        place, name, value = instruction.positions, instruction.opname, instruction.argval
        if isinstance(value, CodeType):
            yield from _fingerprint(value)
        elif place is None or place.lineno is None or "CALL" in name:
            continue
        elif name == "KW_NAMES" or (following and following.opname == "CALL_KW"):
            # The place of a call's keywords depends on how its function is loaded.
            yield (None,), code.co_consts[instruction.arg or 0]
        elif instruction.opcode in _NAMED:
            yield place[1::2], value  # A method's start depends on how it is loaded.
        elif instruction.opcode in dis.hasconst:
            yield place, (type(value), value if isinstance(value, frozenset) else repr(value))
        elif name in _OPERATORS or name.startswith(("UNARY", "BUILD", "RETURN", "YIELD")):
            yield place, name, instruction.arg
