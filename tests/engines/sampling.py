"""How much runs on each framework, whose compilers are slow. NUMLIFT_TEST_ALL=1 runs everything."""

import zlib

from ops.expressions import EVERYTHING
from seeds import seeds


def some_seeds(few, every):
    return seeds(range(every if EVERYTHING else few))


def batches(items, size, one_in, key=str):
    """Lists of up to ``size`` of the items, or of a fixed sample of them."""
    chosen = [x for x in items if EVERYTHING or zlib.crc32(key(x).encode()) % one_in == 0]
    return [chosen[start : start + size] for start in range(0, len(chosen), size)]
