"""Seeded functions in plain NumPy, written one line at a time and run by NumPy as they grow."""

import linecache
import random

import numpy as np
from scipy import special

EXTENTS = [0, 1, 2, 3, 3, 4, 5, 7, 8, 10, 13, 33]
DTYPES = ["float64"] * 5 + ["float32", "int64", "int32", "int8", "uint8", "uint64", "bool"]

# {x} and {y} are earlier values, {axis} is an axis of {x}, and {n} is a small integer.
SMOOTH = """
{x} + {y} | {x} - {y} | {x} * {y} | {x} / (2 + {y} * {y}) | -{x} | 0.5 * {x} | {x} ** 2 | {x} + {n}
np.sin({x}) | np.tanh({x}) | np.exp(-{x} ** 2) | np.log1p({x} ** 2) | np.sqrt(1 + {x} * {x})
(1.5 + np.cos({x})) ** np.sin({y}) | np.logaddexp({x}, {y}) | np.arctan2({x}, 2 + {y} ** 2)
{x}.sum({axis}) | np.sum({x}, axis={axis}, keepdims=True) | np.sum({x}) | np.cumsum({x}, {axis})
np.prod(np.cos({x}), axis={axis}) | {x} - {x}.mean({axis}, keepdims=True) | np.var({x}, axis={axis})
{x} @ {y} | {x} @ {x}.T | np.dot({x}, {y}) | np.outer({x}, {y}) | np.einsum('...i,...i', {x}, {y})
np.einsum('ij,kj->ki', {x}, {y}) | {x}[..., None] - {x}[..., None, :] | {x}[..., None] * {y}
{x}.T | {x}.reshape(-1) | {x}.reshape({n}, -1) | np.swapaxes({x}, 0, {axis}) | {x}[None]
{x}[{n}] | {x}[..., -1] | {x}[1:] - {x}[:-1] | {x}[::-1] | {x}[..., ::2] | {x}[:, {n}:]
{x}[[0, -1, 0]] | {x}[..., np.array([[1], [0]])] | np.diagonal({x}) | np.roll({x}, {n}, {axis})
np.concatenate([{x}, {y}], {axis}) | np.stack([{x}, {x} * {y}], {axis}) | np.tile({x}, 2)
np.array([np.sum({x}), 0.0, np.sum({y})]) | np.asarray({x}) | np.where({x} > 0.1, {x}, {y})
"""
ROUGH = """
{x} > {y} | {x} == {y} | ~({x} > 0) | ({x} > 0) & ({y} < 1) | {x} ^ {y} | {x} << 1 | abs({x})
{x} // {y} | {x} % {y} | {x} / {y} | np.maximum({x}, {y}) | np.clip({x}, 0, 2) | np.sign({x})
{x}.astype(np.float32) | ({x} > 0).astype(np.int16) | {x} * True | {x} * 1.5 | np.floor({x})
{x}.max({axis}) | np.min({x}) | np.any({x}, axis={axis}) | np.all({x} > -3) | np.argmax({x}, {axis})
{x}[{y}] | {x}[({y} > 0) * 1] | np.take({x}, ({y} > 0) * -1, axis={axis}) | np.sort({x}, {axis})
"""
WIDE = """
np.log(np.exp({x}).sum({axis})) | special.logsumexp({x}, axis={axis}) | special.softmax({x}, {axis})
special.erf({x}) | special.expit({x}) | special.gammaln(2 + np.cos({x})) | special.log_ndtr({x} / 9)
np.exp(-(({x}[:, None] - {y}) ** 2)).sum({axis}) | np.exp({x} * np.sin({y})).mean({axis})
{x}[2:] - 2 * {x}[1:-1] + {x}[:-2] | {x}[1:, 1:] * {x}[:-1, :-1] - {x}[1:, :-1] | np.pad({x}, {n})
np.pad({x}, 1, 'edge') | np.gradient({x} / 2, axis={axis}) | np.convolve({x}, {y}, 'same')
np.triu({x}) | np.repeat({x}, {n}, {axis}) | np.cumprod(np.cos({x}), {axis}) | np.kron({x}, {y})
{x}[np.arange(40) ** 2 % len({x})] | np.bincount(np.arange(len({x})) ** 2 % 5, {x})
np.linalg.solve(np.cos({x}) @ np.cos({x}).mT + np.eye({x}.shape[-2]), {x})
np.linalg.cholesky(np.cos({x}) @ np.cos({x}).mT + np.eye({x}.shape[-2]))
(np.fft.rfft({x} / 9, axis={axis}) ** 2).real | (np.exp(1j * {x}) / (2j + {y})).imag
filtered(np.tanh({x})) | filtered(np.tanh({x})) | relaxed(np.sin({x})) | binned(np.cos({x}))
"""


def filtered(x):
    state, history = np.zeros_like(x[0]), np.empty_like(x)
    for t in range(len(x)):
        state = 0.6 * state + np.sin(x[t] + 0.3 * state)
        history[t] = state
    return history


def relaxed(x):
    x = x.copy()
    for _ in range(12):
        x[1:-1] += 0.2 * (x[2:] + x[:-2] - 2 * np.sin(x[1:-1]))
    return x


def binned(x):
    totals = np.zeros((11, *x.shape[1:]), x.dtype)
    np.add.at(totals, np.arange(len(x)) ** 3 % 11, x)
    return totals


NAMES = {"np": np, "special": special} | {f.__name__: f for f in (filtered, relaxed, binned)}


def _templates(text):
    return [template.strip() for line in text.split("\n") if line for template in line.split("|")]


def _argument(chooser, rng, extents, smooth):
    shape = chooser.choices(extents, k=chooser.choice([0, 1, 1, 2, 2, 3]))
    if smooth:
        array = rng.uniform(-1, 1, shape)
    else:
        dtype = chooser.choice(DTYPES)
        array = np.asarray(rng.integers(0 if dtype == "uint64" else -3, 4, shape)).astype(dtype)
    style = chooser.randrange(6)
    if array.ndim == 0:
        return [array, array[()], array.item()][style % 3]
    if style == 0:
        array = np.asfortranarray(array)
    elif style == 1:
        array = np.repeat(array[::-1], 2, -1)[::-1, ..., ::2] if array.ndim > 1 else array[::-1]
    array.flags.writeable = style % 2 == 0
    return array


def _is_inexact(template):
    """Whether it rounds in a way that may differ from NumPy's in the last place."""
    words = ("sin", "tan", "exp", "log", "cos", "mean", "var", "/", "special")
    return any(word in template for word in words)


def generate(seed, smooth=False, wide=False):
    """A function, its arguments, its source and a tolerance. A ``smooth`` one is all float64.

    A ``wide`` one also has SciPy, stencils, loops, linear algebra and longer axes.
    """
    chooser, rng = random.Random(seed), np.random.default_rng(seed)
    extents = chooser.sample(EXTENTS[1:] if smooth else EXTENTS, 3)
    if wide:
        extents[0] = chooser.choice([9, 16, 21, 50, 67])
    arguments = [_argument(chooser, rng, extents, smooth) for _ in range(chooser.randint(1, 3))]
    values = {f"v{i}": argument for i, argument in enumerate(arguments)}
    lines = [f"def function({', '.join(values)}):"]
    continuous, steps = _templates(SMOOTH + WIDE * 2 * wide), chooser.randint(3, 12)
    inexact = set()  # Nothing discontinuous may be applied to these.
    for _ in range(20 * steps):
        x, y = (chooser.choice(list(values)[-3:] + list(values)) for _ in range(2))
        rough = not smooth and not {x, y} & inexact and chooser.random() < 0.45
        template = chooser.choice(_templates(ROUGH) if rough else continuous)
        if _is_inexact(template) and min(np.asarray(values[v]).itemsize for v in (x, y)) == 1:
            continue  # NumPy would compute in float16.
        axis = chooser.randrange(-np.ndim(values[x]), max(np.ndim(values[x]), 1))
        expression = template.format(x=x, y=y, axis=axis, n=chooser.randint(1, 3))
        try:
            with np.errstate(all="raise"):
                value = eval(expression, NAMES | values)
        except Exception:
            continue
        array = np.asarray(value)
        is_large = array.size > (50_000 if wide else 5000) or np.any(abs(array * 1.0) > 1e3)
        if is_large or array.dtype == np.float16:
            continue
        name = f"v{len(values)}"
        values[name] = value
        lines.append(f"    {name} = {expression}")
        if {x, y} & inexact or _is_inexact(template) or "sqrt" in template:
            inexact.add(name)
        if len(lines) > steps:
            break
    names = list(values)
    lines.append(f"    return {names[-1]}, {chooser.choice(names)}")
    source, file = "\n".join(lines) + "\n", f"<generated {seed} {smooth} {wide}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = dict(NAMES)
    exec(compile(source, file, "exec"), namespace)
    single = any(np.asarray(value).dtype == np.float32 for value in values.values())
    return namespace["function"], arguments, source, 1e-3 if single else 1e-10
