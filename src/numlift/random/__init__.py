"""Random numbers that depend only on a key and on their position.

Each sampler takes one key, and returns an array of ``shape``. Its parameters broadcast to that
shape, which by default is their own. A continuous sampler's ``dtype`` is ``float64`` or
``float32``. A parameter outside its range raises ``ValueError``.
"""

from numlift.random.blocks import sample_block
from numlift.random.draws import Draws
from numlift.random.generators import register_generator
from numlift.random.keys import fold_in, is_key, key, key_data, split, wrap_key_data
from numlift.random.samplers import (
    bernoulli,
    beta,
    bits,
    exponential,
    gamma,
    gumbel,
    integers,
    loggamma,
    normal,
    poisson,
    truncated_normal,
    uniform,
)
from numlift.random.selection import categorical, choice, permutation
from numlift.random.stream import Stream

__all__ = [
    "Draws",
    "Stream",
    "bernoulli",
    "beta",
    "bits",
    "categorical",
    "choice",
    "exponential",
    "fold_in",
    "gamma",
    "gumbel",
    "integers",
    "is_key",
    "key",
    "key_data",
    "loggamma",
    "normal",
    "permutation",
    "poisson",
    "register_generator",
    "sample_block",
    "split",
    "truncated_normal",
    "uniform",
    "wrap_key_data",
]
