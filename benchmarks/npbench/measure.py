"""Times one port of one kernel in this process, and prints the result as JSON.

It imports no library but the one that it times, so DaCe's own interpreter can run it.
"""

import copy
import json
import sys
import time

import numpy as np

from benchmarks.npbench.kernels import Kernel, agree, as_loss, real_arrays

_MOST_CALLS, _SECONDS = 12, 0.5


def _with_numlift(kernel, function, arguments, is_gradient):
    import numlift as nl

    if is_gradient:
        function = nl.grad(as_loss(function, kernel.written), real_arrays(arguments))
    return nl.jit(function, fallback="error"), copy.deepcopy


def _with_jax(kernel, function, arguments, is_gradient):
    import jax

    def on_device(arguments):
        moved = [jax.numpy.array(x) if isinstance(x, np.ndarray) else x for x in arguments]
        return jax.block_until_ready(moved)

    if is_gradient:
        static = [k for k, x in enumerate(arguments) if not isinstance(x, np.ndarray)]
        gradient = jax.grad(as_loss(function, [], jax.numpy), real_arrays(arguments))
        function = jax.jit(gradient, static_argnums=static)
    return lambda *arguments: jax.block_until_ready(function(*arguments)), on_device


def _with_dace(kernel, function, arguments, is_gradient):
    import dace
    from dace.transformation.auto.auto_optimize import auto_optimize

    compiled = auto_optimize(function.to_sdfg(simplify=True), dace.DeviceType.CPU).compile()

    def call(*arguments):
        return compiled(**kernel.sizes | dict(zip(kernel.parameters, arguments, strict=True)))

    return call, copy.deepcopy


# Each gives the function to time, and one that makes its arguments afresh.
_BUILDERS = {"numlift": _with_numlift, "jax": _with_jax, "dace": _with_dace}


def measure(kernel, contender, port, reference):
    """The seconds of the first call and of the best, or an error.

    NumPy saves its answer in the file ``reference``. JAX's ports return other arrays than NumPy's,
    so theirs are not checked.
    """
    library, _, mode = contender.partition("-")
    arguments, function, fresh = kernel.arguments(), kernel.function(port), copy.deepcopy
    if mode and not real_arrays(arguments):
        return {"error": "nothing to differentiate"}
    start = time.perf_counter()
    if library in _BUILDERS:
        function, fresh = _BUILDERS[library](kernel, function, arguments, bool(mode))
    building = time.perf_counter() - start

    def timed():
        given, start = fresh(arguments), time.perf_counter()
        result = function(*given)
        return time.perf_counter() - start, result, given

    first, result, given = timed()
    if library == "numpy":
        np.savez(reference, *kernel.answer(result, given))
    elif contender == "numlift-grad":
        if not kernel.has_slope(arguments, result):
            return {"error": "DIFFERS FROM A FINITE DIFFERENCE"}
    elif library != "jax":
        with np.load(reference) as expected:
            if not agree(kernel.answer(result, given), list(expected.values())):
                return {"error": "WRONG RESULT"}
    del result, given
    times, end = [first] if library == "numpy" else [], time.perf_counter() + _SECONDS
    while not times or (len(times) < _MOST_CALLS and time.perf_counter() + min(times) < end):
        times.append(timed()[0])
    return {"first_seconds": building + first, "seconds": min(times)}


if __name__ == "__main__":
    print(json.dumps(measure(Kernel(*sys.argv[1:4]), *sys.argv[4:])))
