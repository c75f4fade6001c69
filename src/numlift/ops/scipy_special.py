"""``scipy.special`` with real ufuncs, whether or not ``SCIPY_ARRAY_API`` is set.

Tables of rules are keyed by these, and formulas call them on values.
"""

from __future__ import annotations

from typing import Any

import scipy.special

from numlift.ops.libraries import unwrapped


def __getattr__(name: str) -> Any:
    if name.startswith("__"):  # With a ``__path__``, this module would pass for a package.
        raise AttributeError(name)
    return unwrapped(getattr(scipy.special, name))
