"""A kernel of an NPBench checkout: its ports and its inputs, and the checks of an answer."""

import copy
import importlib.util
import json
import sys
from pathlib import Path

import numpy as np

# Corrections to what the suite says of itself.
_UNLISTED_OUTPUTS = {"doitgen": ["A"], "scattering_self_energies": ["Sigma"]}
_OTHER_PROBLEM = {("trmm", "jax")}  # This port multiplies by the other triangle.
_CHAOTIC = {"nbody": 10}  # Rounding errors grow so fast that only this many steps can be compared.


def names(checkout):
    return sorted(path.stem for path in Path(checkout, "bench_info").glob("*.json"))


def _load(path, name):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name)


def real_arrays(arguments):
    """The positions of the arguments that a gradient is taken by."""
    return tuple(
        k for k, x in enumerate(arguments) if isinstance(x, np.ndarray) and x.dtype.kind == "f"
    )


def _outputs(result, arguments, written):
    returned = [] if result is None else result if isinstance(result, (tuple, list)) else [result]
    return [*returned, *(arguments[k] for k in written)]


def as_loss(function, written, xp=np):
    """The sum of all that ``function`` returns, or writes into the arguments at ``written``."""

    def loss(*arguments):
        return sum(xp.sum(xp.real(x)) for x in _outputs(function(*arguments), arguments, written))

    return loss


class Kernel:
    """One kernel, at the sizes of a preset such as ``"M"``."""

    def __init__(self, checkout, name, preset):
        info = json.loads(Path(checkout, "bench_info", f"{name}.json").read_bytes())["benchmark"]
        self.name, self._info, self.sizes = name, info, info["parameters"][preset]
        self._folder = Path(checkout, "npbench", "benchmarks", info["relative_path"])
        self.parameters = info["input_args"]
        written = _UNLISTED_OUTPUTS.get(name, info["output_args"])
        self.written = [self.parameters.index(each) for each in written]

    def ports(self, library):
        """The names of a library's versions of it. Numba has several, and numlift takes NumPy's."""
        if (self.name, library) in _OTHER_PROBLEM:
            return []
        prefix = self._info["module_name"] + "_"
        pattern = {"numba": "numba_n*", "numlift": "numpy"}.get(library, library)
        return sorted(
            path.stem[len(prefix) :] for path in self._folder.glob(f"{prefix}{pattern}.py")
        )

    def function(self, port):
        path = self._folder / f"{self._info['module_name']}_{port}.py"
        return _load(path, self._info["func_name"])

    def arguments(self):
        values = dict(self.sizes)
        if init := self._info.get("init"):
            make = _load(self._folder / f"{self._info['module_name']}.py", init["func_name"])
            made, keys = make(*(values[key] for key in init["input_args"])), init["output_args"]
            values.update(zip(keys, made if len(keys) > 1 else [made], strict=True))
        return [values[key] for key in self.parameters]

    def answer(self, result, arguments):
        """The arrays to compare, from a call's result and its arguments afterwards."""
        arrays = map(np.asarray, _outputs(result, arguments, self.written))
        return [x[: _CHAOTIC[self.name]] if self.name in _CHAOTIC else x for x in arrays]

    def has_slope(self, arguments, gradients):
        """Whether a central difference along a random direction agrees, at one of a few steps."""
        if self.name in _CHAOTIC:
            return True
        loss, rng = as_loss(self.function("numpy"), self.written), np.random.default_rng(0)
        chosen = {k: arguments[k] for k in real_arrays(arguments)}
        direction = {k: (rng.random(x.shape) * x).astype(x.dtype) for k, x in chosen.items()}
        pairs = zip(gradients, direction.values(), strict=True)
        slope = sum(np.sum(gradient * along, dtype=float) for gradient, along in pairs)

        def at(step):
            moved = copy.deepcopy(arguments)
            for k, along in direction.items():
                moved[k] += step * along
            return float(loss(*moved))

        is_single = any(x.dtype == np.float32 for x in chosen.values())
        tolerance, steps = (3e-2, (1e-2, 1e-3)) if is_single else (1e-4, (1e-6, 1e-4, 1e-9))
        tolerance *= abs(slope) + 1e-3 * abs(at(0))
        return any(abs((at(h) - at(-h)) / (2 * h) - slope) <= tolerance for h in steps)


def agree(found, expected):
    """Whether two answers are the same, by NPBench's own tolerances."""

    def is_close(x, y):
        is_near = np.allclose(x, y, rtol=1e-5, atol=1e-8, equal_nan=True)
        return is_near or np.linalg.norm(x - y) < 1e-5 * np.linalg.norm(y)

    return len(found) >= len(expected) and all(
        x.size == y.size and is_close(x.ravel(), y.ravel())
        for x, y in zip(found, expected, strict=False)
    )
