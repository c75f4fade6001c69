"""What all of ``scipy.ndimage``'s functions share: modes, dtypes and the ``output`` argument."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.ndimage

from numlift.ops.refusals import unsupported
from numlift.transforms.routines import call_routine

# How each mode extends an array of samples.
_EXTENSIONS = {mode: mode for mode in ("constant", "nearest", "reflect", "mirror", "wrap")}
_EXTENSIONS |= {"grid-constant": "constant", "grid-mirror": "reflect", "grid-wrap": "wrap"}


def extension(mode: Any) -> str:
    if not isinstance(mode, str) or mode not in _EXTENSIONS:
        raise RuntimeError("boundary mode not supported")
    return _EXTENSIONS[mode]


def for_each_axis(given: Any, count: int) -> tuple[Any, ...]:
    items = list(given) if np.iterable(given) and not isinstance(given, str) else [given] * count
    if len(items) != count:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return tuple(items)


def _run(*arrays: Any, name: str, keywords: tuple[str, ...], **options: Any) -> list[Any]:
    return [getattr(scipy.ndimage, name)(**dict(zip(keywords, arrays, strict=True)), **options)]


def produce(
    name: str,
    compute: Callable[[Any], Any],
    output: Any,
    shape: tuple[int, ...],
    arrays: dict[str, Any],
    **options: Any,
) -> Any:
    """The result of the function ``name``, in the dtype or the array that ``output`` gives.

    ``compute`` takes the input in double precision. Integer results depend on the last bit of that
    arithmetic and have no derivative, so SciPy computes them from the ``arrays`` and ``options``.
    """
    x, is_array = arrays["input"], not (output is None or isinstance(output, str | type | np.dtype))
    is_complex = np.iscomplexobj(x) or np.iscomplexobj(arrays.get("weights", 0))
    own = np.promote_types(x.dtype, np.complex64) if is_complex else x.dtype
    dtype = output.dtype if is_array else np.dtype(own if output is None else output)
    if is_array and output.shape != shape:
        raise RuntimeError("output shape not correct")
    if np.float16 in (x.dtype, dtype):
        raise RuntimeError("array type dtype('float16') not supported")
    if is_complex != (dtype.kind == "c") or np.iscomplexobj(
        arrays.get("cval", 0)
    ) > np.iscomplexobj(x):
        raise unsupported("a mix of real and complex `input`, `output` and `cval`", "Convert them.")
    if dtype.kind in "fc" and x.size:
        with np.errstate(all="ignore"):  # As in SciPy's compiled code.
            result = compute(x.astype(np.complex128 if is_complex else np.float64)).astype(dtype)
    else:
        how = {"name": name, "keywords": tuple(arrays), "output": dtype, **options}
        (result,) = call_routine(_run, *arrays.values(), results=[(shape, dtype)], **how)
    if not is_array:
        return result
    output[...] = result
    return output
