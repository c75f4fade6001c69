"""Each ufunc and conversion that a framework runs, at the edges of each dtype."""

import importlib

import numpy as np
import pytest
from engines.sampling import batches
from scipy import special

from numlift.api.engine_choice import compile_for
from numlift.engines.frameworks.decompositions import is_lacking
from numlift.ir import ArrayType
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import stage

pytestmark = pytest.mark.filterwarnings("ignore")

CODES = "?bhilBHILefdFD"
UFUNCS = {
    function: None
    for module in (np, special)
    for function in vars(module).values()
    if isinstance(function, np.ufunc) and function.nout == 1 and not function.signature
}
# The bounds in docs/engines.md, in units of the last place.
USUAL, SPECIAL = 8, 32
# Near a zero of these, the error is relative to 1.
CANCELLING = (np.logaddexp, np.logaddexp2, special.gammaln, special.psi)
# NumPy's own sign of a zero depends on the processor.
EITHER_ZERO = (np.maximum, np.minimum, np.fmax, np.fmin, np.nextafter, *CANCELLING)


def edges(dtype):
    if dtype.kind in "biu":
        whole = np.array([0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 65, 100, -1, -2, -7, -64]).astype(dtype)
        limits = np.iinfo(np.uint8 if dtype.kind == "b" else dtype)
        return np.append(whole, np.array([limits.min, limits.max - 1, limits.max]).astype(dtype))
    if dtype.kind == "c":
        parts = np.array([0, 1, -1, 0.5, -2.5, 30, 1e-9])
        return (parts[:, None] + 1j * parts).ravel().astype(dtype)
    limits = np.finfo(dtype)
    sizes = [0, 1, 0.5, 2, 3, 2.5, 0.1, 1e-3, 10, 1000, 27, 89.2, 710.2, 1e-10, 1e10, 1e-30, 1e30]
    sizes += [limits.max, np.inf, 1 - limits.eps, 1 + limits.eps]
    return np.array([*sizes, *np.negative(sizes), np.nan]).astype(dtype)


def operands_for(function, dtypes):
    rng, operands = np.random.default_rng(0), []
    for grid in np.meshgrid(*map(edges, dtypes)):
        x, y, scale = rng.normal(size=(3, 500))
        drawn = (x + 1j * y if grid.dtype.kind == "c" else x) * np.exp(2 * scale)
        operands.append(np.append(grid, drawn.astype(grid.dtype)))
    if function is np.power and dtypes[0].kind == "i":
        operands[1] = np.maximum(operands[1], 0)
    if isinstance(function, np.dtype) and function.kind in "iu" and dtypes[0].kind in "fc":
        operands[0] = operands[0][abs(operands[0]) < 2**31]  # C leaves the rest undefined.
    if function is special.psi:  # SciPy loses digits near the poles.
        x = operands[0]
        operands[0] = x[~((x < 0) & (abs(x - np.rint(x)) < 0.1))]
    return operands


def apply(function, *operands):
    is_ufunc = isinstance(function, np.ufunc)
    return p.ufunc(function)(*operands) if is_ufunc else p.convert(*operands, dtype=function)


def loops(code):
    for function in UFUNCS:
        signatures = (
            loop.partition("->")[0] for loop in function.types if set(loop) <= {*CODES, *"->"}
        )
        for codes in {loop for loop in signatures if loop[0] == code}:
            dtypes = tuple(map(np.dtype, codes))
            if function.resolve_dtypes((*dtypes, None))[:-1] == dtypes:
                yield function, dtypes
    yield from ((np.dtype(target), (np.dtype(code),)) for target in CODES)


def label(case):
    return f"{getattr(case[0], '__name__', case[0])}({', '.join(map(str, case[1]))})"


def wrong_elements(function, got, want):
    if want.dtype.kind not in "fc":
        return got != want
    limits = np.finfo(want.dtype)
    is_special = isinstance(function, np.ufunc) and vars(np).get(function.__name__) is not function
    bound = SPECIAL if is_special else USUAL
    scale = np.maximum(abs(want.astype(complex)), 1 if function in CANCELLING else limits.tiny)
    allowed = bound * float(limits.eps) * scale + float(limits.tiny) * (limits.bits > 16)
    is_near = np.isfinite(want) & (abs(got - want.astype(complex)) <= allowed)
    wrong = ~(is_near | (got == want) | (np.isnan(got) & np.isnan(want)))
    if want.dtype.kind == "f" and not is_special and function not in EITHER_ZERO:
        wrong |= (got == 0) & (want == 0) & (np.signbit(got) != np.signbit(want))
    return wrong & (np.isfinite(want) | (want.dtype.kind == "f"))


CASES = sorted(
    (case for code in CODES for case in loops(code)),
    key=lambda case: (case[1][0].char, label(case)),
)


@pytest.mark.parametrize("cases", batches(CASES, 30, 28, label))
def test_agrees_with_numpy(engine, cases):
    framework = importlib.import_module(f"numlift.engines.{engine}").FRAMEWORK

    def runs(function, dtypes):
        program, _ = stage(lambda xs: [apply(function, *xs)], [ArrayType((2,), d) for d in dtypes])
        return not is_lacking(framework, *program.equations)

    given = {case: operands_for(*case) for case in cases if runs(*case)}
    flat = [x for operands in given.values() for x in operands]

    def apply_all(inputs):
        rest = iter(inputs)
        return [apply(function, *(next(rest) for _ in dtypes)) for function, dtypes in given]

    program, _ = stage(apply_all, [ArrayType(x.shape, x.dtype) for x in flat])
    results, expected = (compile_for(name, program)(*flat) for name in (engine, "numpy"))
    problems = []
    for (case, operands), got, want in zip(given.items(), results, expected, strict=True):
        assert got.dtype == want.dtype, label(case)
        for k in np.flatnonzero(wrong_elements(case[0], got, want))[:2]:
            problems.append(
                f"{label(case)} of {[x[k].item() for x in operands]}: {got[k]}, not {want[k]}"
            )
    assert not problems, "\n".join(problems)
