"""The names that coverage claims, and the cases that exercise each."""

import ast
import functools
import itertools

import numpy as np
from ops.expressions import CAPTURED, CASES, PLAIN, Case
from ops.harness import leaves_of, outcome

import numlift as nl

VARIED = {"x", "y", "m", "t", "s", "z"}
_HELD = {"k", "b", "count"}

_SPELLINGS = {"numpy": "np", "scipy.special": "special"}
# SciPy's other submodules have their tests in tests/scipy_models.
ENTRIES = {name: x for name, x in nl.coverage("native").items() if name.startswith((*_SPELLINGS,))}
# Operands near these lie inside the domain of any of the ufuncs.
_CENTRES = (0.45, 1.7, 3.3, -0.6, 2)


def spelled(name):
    library = next(library for library in _SPELLINGS if name.startswith(library))
    return _SPELLINGS[library] + name.removeprefix(library)


_NAMES = {spelled(name): name for name in ENTRIES}
# Aliases are one object, so a case for either exercises both.
FUNCTIONS = {name: eval(text, dict(PLAIN)) for text, name in _NAMES.items()}


@functools.cache
def names_in(case):
    nodes = ast.walk(ast.parse(case.text))
    paths = (ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute))
    return {_NAMES[path] for path in paths if path in _NAMES}


def _near(centre, position):
    """An order or a degree may have to be whole."""
    return "2.0" if centre == 2 else f"{centre} + {'xy'[position % 2]} / {40 + position}"


def _candidates(name, function):
    """Calls of an elementwise ufunc or a scalar class, on operands of the widest dtypes."""
    if isinstance(function, type):
        yield f"{spelled(name)}(abs(x) * 9)"
        return
    loops = [loop.partition("->")[0] for loop in function.types]
    loop = min((x for x in loops if set(x) <= set("dDlqip")), key=lambda x: -x.count("d"))
    for centres in itertools.product(_CENTRES, repeat=len(loop)):
        operands = (
            "abs(k) + 1" if code not in "dD" else _near(centre, n)
            for n, (code, centre) in enumerate(zip(loop, centres, strict=True))
        )
        yield f"{spelled(name)}({', '.join(operands)})"


def _generated(name):
    for case in map(Case, _candidates(name, FUNCTIONS[name])):
        result = outcome(case.function(PLAIN), case.arguments)
        if not isinstance(result, Exception) and np.isfinite(result).all():
            return [case]
    return []


def _is_uniform(function):
    if isinstance(function, np.ufunc):
        return function.signature is None and function.nout == 1
    return isinstance(function, type) and issubclass(function, np.generic)


def _all_cases():
    written = [*CASES, *CAPTURED]
    named = set().union(*map(names_in, written))
    uniform = {
        FUNCTIONS[name]: name
        for name, entry in ENTRIES.items()
        if entry.compiled and _is_uniform(FUNCTIONS[name])
        if name.startswith("numpy") or name not in named
    }
    return written + [case for name in uniform.values() for case in _generated(name)]


TABLE = _all_cases()


def _returns(case):
    return not isinstance(outcome(case.function(PLAIN), case.arguments), Exception)


def is_smooth(case):
    """Whether it gives finite floating results from doubles."""
    names = set(case.names)
    if not names & VARIED or not names <= VARIED | _HELD or "1e-310" in case.text:
        return False
    result = outcome(case.function(PLAIN), case.arguments)
    floats = [leaf for leaf in leaves_of(result) if leaf.dtype.kind in "fc"]
    return bool(floats) and all(np.isfinite(leaf).all() for leaf in floats)


def _witnesses(holds):
    """For each function, the case with the fewest other names among those that ``holds`` picks."""
    found = {}
    for case in sorted(TABLE, key=lambda case: len(names_in(case))):
        new = {FUNCTIONS[name] for name in names_in(case)} - found.keys()
        if new and holds(case):
            found |= dict.fromkeys(new, case)
    return found


_SMOOTH = _witnesses(is_smooth)
WITNESSES = {"compiled": _witnesses(_returns) | _SMOOTH, "differentiable": _SMOOTH}
