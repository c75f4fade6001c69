"""Finding the syntax tree of a running function, and checking that it compiles to the same code."""

from __future__ import annotations
import __future__

import ast
import dis
import functools
import inspect
import linecache
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

from numlift._records import NamedTuple
from numlift.capture.source.bytecode import all_code as all_code
from numlift.capture.source.bytecode import is_same_code, nested_code
from numlift.capture.source.depth import allowing_depth, copy_tree, parse

Function = ast.FunctionDef | ast.Lambda

_GLOBAL_ACCESSES = ("_GLOBAL", "LOAD_NAME", "_OR_GLOBALS")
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
        definitions, imported = _index(text)
        for node, class_name in definitions.get((code.co_name, code.co_firstlineno), ()):
            definition = Definition(_bare_copy(node, code.co_firstlineno), class_name)
            if _compiles_to(code, definition, imported):
                return definition
    return None


def _compiles_to(code: CodeType, definition: Definition, imported: frozenset[str]) -> bool:
    """Python calls the attributes of a name that its module imports with other instructions.

    IPython compiles each statement of a cell alone, and so knows of no import.
    """
    variables = (x for each in all_code(code) for x in (*each.co_varnames, *each.co_cellvars))
    imported &= names_in(code).union(code.co_freevars, variables)
    with allowing_depth(definition.node):
        for names in dict.fromkeys((imported, frozenset[str]())):
            try:
                compiled = compile_definition(definition, code, names)
            except (SyntaxError, RecursionError):
                return False
            if is_same_code(code, compiled, definition.node):
                return True
    return False


def _bare_copy(node: Function, first_line: int) -> Function:
    """A deep copy, without the parts that the enclosing scope evaluates."""
    function = copy_tree(node)
    arguments = function.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for argument in ast.iter_child_nodes(arguments):
        vars(argument)["annotation"] = None
    if isinstance(function, ast.FunctionDef):
        # The first decorator gives the code its first line.
        placeholder = ast.Constant(None, lineno=first_line, col_offset=0)
        vars(function).update(decorator_list=[placeholder], returns=None, type_params=[])
    return function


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
def _index(text: str) -> tuple[dict[tuple[str, int], list[Definition]], frozenset[str]]:
    """Every function in a file, by its name and first line, and the names that the file imports."""
    try:
        pending: list[tuple[ast.AST, str | None, bool]] = [(parse(text), None, True)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}, frozenset()
    found: dict[tuple[str, int], list[Definition]] = {}
    imported = set()
    has_lambdas = "lambda" in text
    while pending:
        node, class_name, is_global = pending.pop()
        if isinstance(node, ast.ClassDef):
            outside = (*node.decorator_list, *node.bases, *node.keywords)
            pending += ((child, class_name, False) for child in outside)
            pending += ((child, node.name, False) for child in node.body)
            continue
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(Definition(node, class_name))
        elif isinstance(node, ast.FunctionDef):
            line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            found.setdefault((node.name, line), []).append(Definition(node, class_name))
        elif isinstance(node, ast.alias) and is_global:
            imported.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.expr) and not has_lambdas:
            continue
        is_global &= not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        pending += ((child, class_name, is_global) for child in ast.iter_child_nodes(node))
    return found, frozenset(imported)


def compile_definition(
    definition: Definition, like: CodeType, imported: Iterable[str] = ()
) -> CodeType:
    """Compile the function alone, with the free variables and the qualified name of ``like``."""
    node, class_name = definition
    module: Any = ast.parse("class Owner:\n def scope(): pass")
    owner, scope = module.body[0], module.body[0].body[0]
    owner.name = class_name
    module.body = [owner if class_name else scope]
    scope.args.args = [ast.arg(name, **_FIRST_LINE) for name in like.co_freevars]
    if isinstance(node, ast.Lambda):
        scope.body = [ast.Expr(node, **_FIRST_LINE)]
    elif mangled(node.name, class_name) in like.co_freevars:
        scope.body = [node]
    else:
        scope.body = [ast.Global([node.name], **_FIRST_LINE), node]
    module.body += [ast.Import([ast.alias(x, **_FIRST_LINE)], **_FIRST_LINE) for x in imported]
    flags = like.co_flags & __future__.annotations.compiler_flag
    code: CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(3 if class_name else 2):
        (code,) = nested_code(code)
    own = code.co_qualname

    def qualified(name: str) -> str:
        is_inside = name == own or name.startswith(f"{own}.")
        return like.co_qualname + name.removeprefix(own) if is_inside else name

    return code if own == like.co_qualname else renamed(code, qualified)


def mangled(name: str, class_name: str | None) -> str:
    """What Python makes of a name inside a class, which differs if it is private."""
    prefix = (class_name or "").lstrip("_")
    is_private = prefix and name.startswith("__") and not name.endswith("__")
    return f"_{prefix}{name}" if is_private else name


def renamed(code: CodeType, rename: Callable[[str], str]) -> CodeType:
    """``code``, with ``rename`` applied to its qualified name and to those of the code in it."""
    constants = [renamed(x, rename) if type(x) is CodeType else x for x in code.co_consts]
    name = rename(code.co_qualname)
    if not code.co_flags & inspect.CO_NEWLOCALS:  # A class body stores its name.
        constants[constants.index(code.co_qualname)] = name
    return code.replace(co_qualname=name, co_consts=tuple(constants))


def names_in(code: CodeType) -> frozenset[str]:
    """The globals and the attributes that it mentions, at any depth."""
    return frozenset(name for each in all_code(code) for name in each.co_names)


def global_names(code: CodeType) -> Iterator[str]:
    """The globals that it may use, at any depth."""
    instructions = (one for each in all_code(code) for one in dis.get_instructions(each))
    return (one.argval for one in instructions if one.opname.endswith(_GLOBAL_ACCESSES))
