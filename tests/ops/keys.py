"""Random subscripts, read and written as NumPy does."""

import numpy as np
from ops.harness import agree

from numlift import ops

SHAPE = (4, 3, 5)


def random_part(rng, size):
    def bound():
        return None if rng.random() < 0.3 else int(rng.integers(-7, 8))

    makers = [
        lambda: int(rng.integers(-size - 1, size + 1)),
        lambda: slice(bound(), bound(), rng.choice([None, None, 2, -1, -2])),
        lambda: slice(None),
        lambda: rng.integers(-size, size + (rng.random() < 0.1), [(2,), (3, 1), (1,)][size % 3]),
        lambda: rng.integers(0, size, 2).astype(np.uint8),
        lambda: rng.random(size) < 0.6,
    ]
    return makers[rng.integers(len(makers))]()


def random_key(rng):
    parts = [random_part(rng, size) for size in SHAPE[: rng.integers(1, 4)]]
    if rng.random() < 0.1:
        parts[:2] = [rng.random(SHAPE[:2]) < 0.5]
    for extra in (None, ..., None, np.array(rng.random() < 0.7)):
        if rng.random() < 0.25:
            parts.insert(rng.integers(len(parts) + 1), extra)
    return parts


def split_key(parts, traced):
    """The parts to pass as arguments, and a function that puts the key together again."""
    arguments = []

    def lift(part):
        if isinstance(part, slice):
            start, stop = lift(part.start), lift(part.stop)
            return lambda values: slice(start(values), stop(values), part.step)
        if not traced or part is None or part is ...:
            return lambda values: part
        place = len(arguments)
        arguments.append(part)
        return lambda values: values[place]

    makers = [lift(part) for part in parts]
    return arguments, lambda values: tuple(make(values) for make in makers)


def stretches_a_mask(parts):
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    return len(arrays) > 1 and any(part.dtype == bool and part.sum() == 1 for part in arrays)


def assign(x, key, update, combine=None):
    if isinstance(x, ops.Value):
        return ops.set_item(x, key, update, combine)
    if combine is None:
        x[key] = update
    else:
        combine.at(x, key, update)
    return x


def check_key(rng, parts, mode, **options):
    if mode != "constant" and stretches_a_mask(parts):
        return
    x = rng.normal(size=SHAPE)
    arguments, key = split_key(parts, mode != "constant")
    options["symbolic"] = mode == "symbolic"
    agree(lambda x, *rest: x[key(rest)], [x, *arguments], **options)
    try:
        shape = x[tuple(parts)].shape
    except IndexError:
        shape = ()
    for update in (rng.normal(size=shape), 2.0, rng.normal(size=shape[-1:])):
        for combine in (None, np.add):
            agree(
                lambda x, update, *rest, combine=combine: assign(x, key(rest), update, combine),
                [x, update, *arguments],
                rounding=4 * (combine is not None),
                **options,
            )
