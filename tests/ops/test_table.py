"""Every name that coverage claims, against NumPy and SciPy, through the public transforms.

Each case is checked for values and dtypes, on the NumPy engine and as machine code. One case for
each name is checked under vmap and differentiation, and a sample of those as machine code too.
NUMLIFT_TEST_ALL=1 does all of that for every case.
"""

import zlib

import numpy as np
import pytest
from ops.claims import ENTRIES, FUNCTIONS, TABLE, VARIED, WITNESSES, is_smooth, names_in
from ops.expressions import EVERYTHING, PLAIN
from ops.harness import assert_same, kind_of, leaves_of, outcome

import numlift as nl
from numlift.engines.native import python_calls
from numlift.errors import NumliftError, UnsupportedError

ROUNDING = 64
TRANSFORMED = {case for cases in WITNESSES.values() for case in cases.values()}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")


def digest(result):
    """One number, in which each floating element has a weight of its own."""
    total = 0.0
    for leaf in flattened(result):
        flat = np.ravel(leaf)
        if flat.dtype.kind in "fc":
            flat = flat.real + flat.imag / 2 if flat.dtype.kind == "c" else flat
            total = total + np.sum(np.arcsinh(flat / (1 + np.arange(flat.size))))
    return total


def flattened(result):
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in flattened(item)]
    return [result]


@pytest.mark.parametrize("case", TABLE, ids=lambda case: case.text)
def test_agrees(case, monkeypatch):
    function = case.function(PLAIN)
    expected = outcome(function, case.arguments)
    is_compiled = all(ENTRIES[name].compiled for name in names_in(case))
    is_sampled = EVERYTHING or zlib.crc32(case.text.encode()) % 40 == 0
    for engine in ["numpy", "native"]:
        options = {"engine": engine, "fallback": "error" if is_compiled else "allow"}
        with monkeypatch.context() as patch:
            if is_compiled:  # So that it fails if machine code calls Python to compute.
                patch.setattr(python_calls, "evaluate_equation", None)
            check_values(nl.jit(function, **options), case.arguments, expected)
        if isinstance(expected, Exception) or not (EVERYTHING or case in TRANSFORMED):
            continue
        if engine == "native" and not is_sampled:
            continue
        check_vmap(function, case.arguments, options)
        if is_smooth(case):
            check_derivatives(case, expected, options)


def check_values(compiled, arguments, expected):
    if isinstance(expected, Exception):
        with pytest.raises(kind_of(expected)) as raised:
            compiled(*arguments)
        assert not isinstance(raised.value, NumliftError)
    else:
        assert_same(compiled(*arguments), expected, ROUNDING)


def check_vmap(function, arguments, options):
    """The second batch element has its floats scaled, which keeps their order and their signs."""
    is_mapped = [isinstance(x, np.ndarray | np.generic) for x in arguments]
    if not any(is_mapped):
        return
    other = [
        x * 0.96875 if np.result_type(x).kind in "fc" and flag else x
        for x, flag in zip(arguments, is_mapped, strict=True)
    ]
    stacked = [
        np.stack(pair) if flag else pair[0]
        for *pair, flag in zip(arguments, other, is_mapped, strict=True)
    ]
    in_axes = tuple(0 if flag else None for flag in is_mapped)

    def check(f):
        got = nl.jit(nl.vmap(f, in_axes), **options)(*stacked)
        for element, given in enumerate([arguments, other]):
            assert_same(
                [leaf[element] for leaf in leaves_of(got)], leaves_of(outcome(f, given)), ROUNDING
            )

    def padded(*given):
        """A batch cannot be ragged, so each result fills the start of a longer one."""
        flats = [np.ravel(leaf) for leaf in flattened(function(*given))]
        return [np.concatenate([flat, np.zeros(99, flat.dtype)])[np.arange(99)] for flat in flats]

    try:
        check(function)
    except UnsupportedError as error:
        if "size depends on the mapped data" not in str(error):
            raise
        check(padded)


def check_derivatives(case, expected, options):
    function, given = case.function(PLAIN), dict(zip(case.names, case.arguments, strict=True))
    varied = [name for name in given if name in VARIED]
    rng = np.random.default_rng(0)
    point = [given[name] for name in varied]
    direction = [rng.normal(size=x.shape)[()] for x in point]

    def scalar(*doubles):
        return digest(function(**(given | dict(zip(varied, doubles, strict=True)))))

    def both_modes(point, direction):
        gradient = nl.grad(scalar, tuple(range(len(point))))(*point)
        return nl.jvp(scalar, tuple(point), tuple(direction))[1], gradient

    try:
        slope, gradient = nl.jit(both_modes, **options)(point, direction)
    except UnsupportedError as error:
        claimed = all(ENTRIES[name].differentiable for name in names_in(case))
        if claimed or "cannot differentiate" not in str(error):
            raise
        return
    floats = (leaf.dtype for leaf in leaves_of(expected) if leaf.dtype.kind in "fc")
    epsilon = max(float(np.finfo(dtype).eps) for dtype in floats)
    step = epsilon ** (1 / 2.6)
    up, down = (
        scalar(*(x + sign * step * dx for x, dx in zip(point, direction, strict=True)))
        for sign in (1, -1)
    )
    for got in (slope, sum(map(np.vdot, gradient, direction))):
        np.testing.assert_allclose(got, (up - down) / (2 * step), rtol=20 * step, atol=2 * step)


@pytest.mark.parametrize("claim", ["compiled", "differentiable"])
def test_every_claim_has_a_case(claim):
    claimed = [name for name, entry in ENTRIES.items() if getattr(entry, claim)]
    assert [name for name in claimed if FUNCTIONS[name] not in WITNESSES[claim]] == []
