"""Writes, views, masks and aliasing, against plain NumPy."""

import numpy as np
import pytest
from capture.agreement import agree, agree_in_slope, agree_under_vmap, primitives_of, program_of

import numlift as nl
from numlift.errors import UnsupportedError

MATRIX = np.random.default_rng(0).standard_normal((4, 6))
LAYOUTS = {
    "C": lambda: MATRIX.copy(),
    "F": lambda: np.asfortranarray(MATRIX),
    "gaps": lambda: np.repeat(MATRIX, 2, axis=0)[::2],
    "reversed": lambda: MATRIX.copy()[::-1, ::-1],
}

VIEWS = [
    lambda a: a[1],
    lambda a: a[::-1, 1::2][1:, ::-1],
    lambda a: a.T[2:5, None][:, 0, ::-2],
    lambda a: a[None][:0],
    lambda a: a[..., 2, 3],
    lambda a: a.reshape(-1)[3:17:2],
    lambda a: a.reshape(2, 2, 6)[1].T,
    lambda a: a.reshape(3, 8, order="F"),
    lambda a: a.T.reshape(-1),
    lambda a: a[:, :4].reshape(2, 2, 4),
    lambda a: a[:, :4].reshape(-1),
    lambda a: a.ravel(),
    lambda a: a.ravel("K"),
    lambda a: a.ravel("A"),
    lambda a: a[:, 0].ravel(),
    lambda a: a.flatten(),
    lambda a: np.rot90(a)[1],
    lambda a: np.flip(a, 1)[:, 0],
    lambda a: np.moveaxis(np.atleast_3d(a), 0, -1).squeeze(),
    lambda a: np.expand_dims(a, (0, 2)).swapaxes(1, 3),
    lambda a: np.split(a, [1, 4], axis=1)[1],
    lambda a: np.einsum("ii->i", a[:, :4]),
    lambda a: np.asarray(a),
    lambda a: np.ascontiguousarray(a),
    lambda a: np.array(a, copy=None, ndmin=3),
    lambda a: a.astype(float, copy=False),
    lambda a: a.astype(float),
    lambda a: a[[0, 1]],
    lambda a: a.real.view(),
    lambda a: next(iter(a)),
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_shares_with_its_base_exactly_when_numpys_does(view, layout):
    def f(a):
        v = view(a)
        v += np.arange(v.size).reshape(v.shape)
        a[1:3] *= 2
        return v + 0

    got, want = LAYOUTS[layout](), LAYOUTS[layout]()
    np.testing.assert_array_equal(nl.jit(f, engine="numpy")(got), f(want))
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_of_a_constant_can_be_given_traced_values(view):
    def f(x):
        a = np.arange(24.0).reshape(4, 6)
        v = view(a)
        v += 1
        v *= x
        return a, v

    agree(f, 2.0, 3.0, engines=["numpy"])


def test_one_function_follows_each_arguments_layout():
    def f(a):
        flat = (a * 2).reshape(-1)
        a.reshape(-1)[0] = 7.0
        return flat

    compiled = nl.jit(f)
    for make in LAYOUTS.values():
        got, want = make(), make()
        np.testing.assert_array_equal(compiled(got), f(want))
        np.testing.assert_array_equal(got, want)


def overlapping_copy(a):
    a[1:] = a[:-1]
    a[:, ::-1] += a
    return a


def ufunc_outputs(a):
    out = np.zeros((2, 4, 6), np.float32)
    np.multiply(a, 2, out=out)
    np.add(a[0], 1, a[1], where=a[2] > 0)
    np.sum(a, axis=0, out=a[3])
    np.clip(a, -1, 1, out=a)
    quotient, _ = np.divmod(a, 0.3, out=(None, a))
    return out, quotient


def repeated_indices(a):
    index = np.array([0, 2, 2, -1])
    a[index] += 1
    np.add.at(a[0], index, a[1, :4])
    np.maximum.at(a, (index, index), 0.5)
    a[:, index] = a[:, :4]


def writing_functions(a):
    a[0].fill(a[1, 1])
    np.copyto(a[1], a[2], where=a[3] > 0)
    np.fill_diagonal(a, a[3, 5])
    np.putmask(a, a > 1, -a)
    np.put(a, [1, 7], a[2, 2])
    np.place(a, a < -1, [10.0, 20.0])
    a.flat[::5] = a[0, :2]
    a[2].sort()
    return a.flat[3]


def casts(a):
    whole = np.zeros(6, np.int32)
    whole[:] = a[0] * 10
    whole[1] = a[1, 1] * 10
    flags = np.empty(6, bool)
    flags[...] = whole
    return whole, flags


def scalars_are_copies(a):
    first, cell = a[0, 0], a[0, 0, ...]
    a[0, 0] = 5
    first += 1
    return first, cell + 0


def constant_tables(a):
    table = np.zeros(5, int)
    for k in range(5):
        table[k] = k * k
    big = np.zeros(10_000)
    big[table[2]] = a[0, 0]
    return np.ones(table[3]) * {4: 1.5}[table[2]], np.bincount(table), big


def masks(a):
    a[a < 0] = np.exp(a[a < 0]) * 2
    rows = a[:, 0] > 0.5
    a[rows] -= a[0]
    a[a > 1] = np.cumsum(a[a > 1])
    return a[rows], a[a > 0.2].mean(), np.nonzero(rows), len(a[rows])


def mask_changed_in_between(a):
    m = a > 0
    chosen = a[m] * 2
    m[...] = m[::-1, ::-1]
    a[m] = chosen


WRITERS = [
    overlapping_copy,
    ufunc_outputs,
    repeated_indices,
    writing_functions,
    casts,
    scalars_are_copies,
    constant_tables,
    masks,
    mask_changed_in_between,
]


@pytest.mark.parametrize("f", WRITERS)
def test_writes(f):
    agree(f, MATRIX, -MATRIX[::-1].copy())


@pytest.mark.parametrize("f", [overlapping_copy, repeated_indices, writing_functions, masks])
def test_writes_differentiate(f):
    def total(x):
        y = x.copy()
        f(y)
        return np.sum(np.sin(y))

    agree_in_slope(total, MATRIX)


@pytest.mark.parametrize("f", [overlapping_copy, repeated_indices, mask_changed_in_between])
def test_writes_map(f):
    def written(x):
        y = x.copy()
        f(y)
        return y

    agree_under_vmap(written, np.stack([MATRIX, -MATRIX]))


def test_the_same_mask_needs_no_size():
    def f(x):
        y = x.copy()
        y[y < 0] = np.sin(y[y < 0]) + x[y < 0]
        y[x > 1] *= 2
        return y, np.exp(y[y > 0]).mean()

    assert "define_size" not in primitives_of(f, MATRIX)
    agree(f, MATRIX)


def test_nested_views_are_written_with_one_update():
    def f(x):
        x.T[1:][::2, 1][1:] += 1

    assert primitives_of(f, MATRIX).count("update_window") == 1


def test_large_constants_are_not_stored():
    def f(x):
        grid = np.arange(1000)[:, None] * np.arange(1000)
        return np.sum(np.zeros(10**6) + np.arange(10**6) * x + grid.ravel())

    operands = [atom for equation in program_of(f, 1.0).walk() for atom in equation.operands]
    assert max(atom.value.size for atom in operands if hasattr(atom, "value")) <= 1000


@pytest.mark.parametrize(
    "pick",
    [
        lambda a: (a, a),
        lambda a: (a[:3], a[1:]),
        lambda a: (a[:, :4], a[:, :4].T),
        lambda a: (a[::2], a[1::2]),
    ],
)
def test_overlapping_arguments(pick):
    def f(a, b):
        a += 1
        b[0] *= a[1]
        return a * b

    got, want, compiled = MATRIX.copy(), MATRIX.copy(), nl.jit(f)
    compiled(*(x.copy() for x in pick(got)))
    np.testing.assert_array_equal(compiled(*pick(got)), f(*pick(want)))
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    ("write", "error"),
    [
        (lambda a: np.broadcast_to(a, (2, 4, 6)).fill(0), ValueError),
        (lambda a: np.add(a.diagonal(), 1, out=a.diagonal()), ValueError),
        (lambda a: np.add(a, 0.5, out=a.astype(int)), TypeError),
        (lambda a: np.add(a, 1, out=a[0]), ValueError),
        (lambda a: a.__setitem__((0, 0), a[0]), ValueError),
        (lambda a: a.astype(int).__setitem__((0, 0), a[0, 0] * np.nan), ValueError),
        (lambda a: a.__setitem__(4, 0.0), IndexError),
    ],
)
def test_bad_writes_raise_as_numpy_does(write, error):
    for f in (write, nl.jit(write)):
        with pytest.raises(error):
            f(MATRIX.copy())


def test_a_write_that_may_or_may_not_reach_another_array_is_refused():
    def f(x):
        y = x[:, [0, 2, 1]]
        y.reshape(-1)[0] = 0.0
        return y

    with pytest.raises(UnsupportedError, match=r"memory layout(.|\n)*copy"):
        nl.jit(f)(MATRIX)


def test_a_subclass_that_is_not_followed_is_refused_by_name():
    other = MATRIX.view(np.recarray)
    with pytest.raises(UnsupportedError, match=type(other).__name__):
        nl.jit(lambda x: x * other)(MATRIX)


@pytest.mark.parametrize(
    "view",
    [lambda a: np.diff(a, 0), lambda a: np.linalg.matrix_power(a, 1), np.linalg.diagonal],
)
def test_a_write_is_not_hidden_from_a_possible_view(view):
    def f(a):
        seen = view(a)
        a += 1
        return seen + 0

    with pytest.raises(nl.errors.UnsupportedError, match="may return a view"):
        nl.jit(f)(np.eye(2))


@pytest.mark.parametrize("order", ["c", "f", None, "z"])
@pytest.mark.parametrize(
    "make",
    [
        lambda x, order: np.asarray(x, order=order),
        lambda x, order: np.asarray(x.T, order=order),
        lambda x, order: x.reshape(3, 2, order=order),
        lambda x, order: x.ravel(order),
    ],
)
def test_an_order_is_read_as_numpy_reads_it(make, order):
    def f(x):
        made = make(x, order)
        made[1] = 9
        return made

    agree(f, np.arange(6.0).reshape(2, 3), engines=["numpy"])


@pytest.mark.parametrize("order", ["c", None])
def test_a_ufunc_s_order_decides_whether_its_result_reshapes_to_a_view(order):
    def f(x):
        made = np.add(x.T, 1, order=order)
        made.reshape(-1)[1] = 9
        return made

    agree(f, np.arange(6.0).reshape(2, 3), engines=["numpy"])


@pytest.mark.parametrize("options", [("F",), ("f",), ("f", "f")])
def test_a_dtype_s_letter_is_not_an_order(options):
    def f(x):
        made = np.zeros((70, 70), *options)
        made.reshape(-1)[1] = x
        return made[:2, :2]

    agree(f, 9.0, engines=["numpy"])


@pytest.mark.parametrize("flag", ["W", "WRITEABLE", "C"])
def test_a_flag_is_set_by_its_key(flag):
    def f(x):
        y = x.copy()
        y.flags[flag] = False
        y[0] = 1
        return y

    agree(f, np.zeros(2), engines=["numpy"])
