"""Sparse matrices against plain SciPy, and their derivatives against finite differences."""

import linecache
import os

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph

import numlift as nl
from numlift.capture import driver
from numlift.errors import UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
EVERYTHING = bool(os.environ.get("NUMLIFT_TEST_ALL"))

# One position repeats, the third row is empty, and nothing is in order.
ROWS, COLUMNS = np.array([3, 0, 1, 0, 3, 1, 0]), np.array([3, 0, 2, 3, 1, 1, 0])
VALUES = np.array([1.5, -0.7, 2.2, 0.4, -1.1, 0.9, 1.3])
VECTOR, DENSE = np.array([0.3, -1.2, 0.8, 2.0]), np.cos(np.arange(16.0)).reshape(4, 4)
OTHER = sparse.csr_array(np.triu(DENSE) - np.eye(4, k=-2))
FORMATS = ("csr", "csc", "coo", "dia", "bsr", "lil", "dok")
CLASSES = [f"{format}_{kind}" for format in FORMATS for kind in ("array", "matrix")]

OPERATIONS = """
    a
    a @ VECTOR
    a @ v[:4]
    v[:4] @ a
    a @ (DENSE * v[0])
    DENSE[:2] @ a
    a.dot(v[:4, None])
    a * VECTOR
    VECTOR * a
    a * a
    a @ a.T
    a @ OTHER
    OTHER.T @ a
    a ** 2
    a + OTHER
    OTHER - a
    a - a.T
    a - a
    a + sparse.eye(4)
    a + DENSE
    DENSE - a
    a + 0
    a @ a.T.todense() - a
    a.multiply(a.sum(axis=0))
    sparse.csr_matrix(a.todense())
    sum([a, a.T, OTHER])
    v[0] * a
    a * 2
    a / v[1]
    a / VECTOR
    -a
    abs(a)
    a.power(3)
    a.tanh()
    a.multiply(OTHER)
    a.multiply(v[:4])
    a.multiply(v[:4, None])
    a.multiply(DENSE)
    a.multiply(OTHER[[0]])
    a.maximum(OTHER)
    a.minimum(0)
    (a > 0).astype(float) @ v[:4]
    a.T
    a.conj().T @ VECTOR
    a.copy()
    a.astype(np.float32).astype(float).shape[0] * v
    a.sum()
    a.sum(axis=0)
    a.sum(axis=-1)
    np.asarray(a.sum(1)).ravel()
    a.mean(axis=0)
    a.mean()
    a.trace()
    a.max()
    a.min(axis=0)
    a.max(axis=1)
    a.count_nonzero() * v
    (a - a.T).tocsr().count_nonzero(axis=1) * v[0]
    sparse.csr_matrix(a - a.T).getnnz(axis=0) * v[0]
    np.sum(a)
    np.abs(a - OTHER)
    np.expm1(a.tocsr())
    np.dot(a, a)
    a.diagonal()
    a.diagonal(-2)
    a.toarray()
    a.todense()
    a.tocsr()
    a.tocsc()
    a.tocoo()
    a.todia()
    a.tobsr((2, 2))
    a.asformat("lil").tocsr()
    a.reshape(2, 8)
    a[1:, :3]
    a[::-1]
    a[0]
    a[0] @ v[:4]
    a[:, 3]
    a[0, 0] + a[2, 2]
    a[[3, 0, 0]][:, [0, 3]]
    a[np.ix_([0, 1], [0, 2])]
    a[[0, 3, 2], [0, 1, 2]]
    a[VECTOR > 0]
    a.nnz * v
    (a - a.T).nnz * v
    a.tocsr().data
    (a + OTHER).data
    sparse.csc_matrix(a)
    sparse.csr_array(a, dtype=complex) @ VECTOR
    sparse.kron(a, OTHER)
    sparse.kron(sparse.eye(2), a, format="csr")
    sparse.kron(a, np.outer(v[:2], v[2:4])).tocsr()
    sparse.kronsum(a, a)
    sparse.bmat([[a, None], [OTHER, a.T]])
    sparse.block_diag([a, v[0] * OTHER], format="csc")
    sparse.hstack([a, a])
    sparse.vstack([a, v[None, :4]], format="csr")
    sparse.tril(a)
    sparse.triu(a, 1, format="csr")
    """.strip().split("\n    ")

# SciPy's storage for these depends on the values.
REFUSED = {("bsr", x) for x in ("a - a.T", "a - a", "(a - a.T).nnz * v")}
REFUSED |= {("dia", x) for x in ("a.tobsr((2, 2))", "a.tocsr().data", "sparse.kron(a, OTHER)")}

ASSEMBLIES = """
    sparse.csr_matrix((v, (ROWS, COLUMNS)))
    sparse.csc_array((list(v), (list(ROWS), list(COLUMNS))), shape=(5, 4))
    sparse.csr_array((v, COLUMNS, [0, 2, 2, 7]), shape=(3, 4))
    sparse.csr_array(np.outer(v, [1, 0, 2]))
    sparse.diags(v)
    sparse.diags([v[0], v[1:5], -1.0], [-1, 0, 2], shape=(4, 5), format="csr")
    sparse.diags_array([v[1:], v], offsets=[1, 0]) @ v
    sparse.diags_array([v[1:], v], offsets=[1, 0]).T @ np.outer(v, v[:2])
    sparse.diags(v) @ sparse.diags(v[1:], -1) + sparse.identity(7)
    sparse.spdiags([v, 2 * v], [0, -3], 7, 7).tocsc()
    sparse.dia_array((v, 1), shape=(7, 7)).sum(axis=1)
    v[0] * sparse.eye(3, 4, k=1, format="csr")
    sparse.eye_array(7) * v
    OTHER.multiply(v[:4]).tocsr() @ OTHER
    """.strip().split("\n    ")


def defined(lines):
    """The function of ``v`` with this body. Its source must be in a file for capture to read."""
    source = "def function(v):\n" + "".join(f"    {line}\n" for line in lines)
    name, scope = f"<sparse case {hash(source)}>", dict(globals())
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), scope)
    return scope["function"]


def assert_same(got, want, tolerance=1e-12):
    assert type(got) is type(want)
    if sparse.issparse(want):
        assert got.nnz == want.nnz
        got, want = got.toarray(), want.toarray()
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)


def as_scalar(result):
    dense = np.asarray(result.toarray() if sparse.issparse(result) else result).ravel()
    return np.sum(np.sin(dense.real + np.arange(dense.size)))


def slopes(function, x, step=1e-6):
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    found = [(function(x + each) - function(x - each)) / (2 * step) for each in steps]
    return np.moveaxis(np.array(found), 0, -1)


def check(function, x=VALUES, engine=None):
    """It has SciPy's result or error, and SciPy's slopes."""
    try:
        want = function(x)
    except (TypeError, ValueError, NotImplementedError, AttributeError) as error:
        with pytest.raises(type(error)):
            nl.jit(function, engine="numpy")(x)
        return
    if not (sparse.issparse(want) and want.format in ("lil", "dok")):
        assert_same(nl.jit(function, fallback="error", engine=engine)(x), want)

    def scalar(v):
        return as_scalar(function(v))

    gradient = nl.jit(nl.grad(scalar), fallback="error", engine=engine)(x)
    np.testing.assert_allclose(gradient, slopes(scalar, x), rtol=1e-6, atol=1e-7)


def operation_cases():
    """Each operation on each class, or without NUMLIFT_TEST_ALL, every other one on one class."""
    for k, operation in list(enumerate(OPERATIONS))[:: 1 if EVERYTHING else 2]:
        for name in CLASSES if EVERYTHING else [CLASSES[k // 2 % 8]]:
            if (name[:3], operation) not in REFUSED:
                yield name, operation


@pytest.mark.parametrize(("name", "operation"), list(operation_cases()))
def test_operations(name, operation):
    start = f"a = sparse.{name}(sparse.coo_array((v, (ROWS, COLUMNS)), shape=(4, 4)))"
    check(defined([start, f"return {operation}"]), engine="numpy")


@pytest.mark.parametrize("assembly", ASSEMBLIES)
def test_assemblies(assembly):
    check(defined([f"return {assembly}"]), engine="numpy")


@pytest.fixture
def captures(monkeypatch):
    """A list with an item for each capture."""
    found, capture = [], driver.capture_call
    monkeypatch.setattr(driver, "capture_call", lambda *a, **k: found.append(0) or capture(*a, **k))
    return found


def scattered(rows, columns, count, seed=0, format="csr"):
    density = count / rows / columns
    return sparse.random_array((rows, columns), density=density, rng=seed, format=format)


@pytest.mark.parametrize("engine", ["native", "numpy", *["jax", "torch"] * EVERYTHING])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia"] if EVERYTHING else ["csr", "coo"])
def test_products_to_second_order_and_in_batches(format, engine):
    def by_sparse(v):
        a = sparse.coo_array((v, (ROWS, COLUMNS)), shape=(5, 4)).asformat(format)
        return np.sum(np.sin(a @ v[:4])) + np.sum((a.T @ np.outer(v[:5], v[5:])) ** 2)

    def by_dense(v):
        a = np.zeros((5, 4))
        np.add.at(a, (ROWS, COLUMNS), v)
        return np.sum(np.sin(a @ v[:4])) + np.sum((a.T @ np.outer(v[:5], v[5:])) ** 2)

    points = np.array([VALUES, 0 * VALUES, -VALUES])
    got = nl.jit(nl.vmap(nl.hessian(by_sparse)), engine=engine, fallback="error")(points)
    assert_same(np.asarray(got), nl.vmap(nl.hessian(by_dense))(points), 1e-10)


@pytest.mark.parametrize(("columns", "parts"), [(300, 8), (2000, 2)])
def test_a_large_product_is_shared_among_threads(columns, parts):
    a, x = scattered(20_001, columns, 120_000), np.linspace(-1, 1, columns)
    gradient = nl.jit(nl.grad(lambda x: np.sum((a @ x) ** 2) / 2), fallback="error")
    assert_same(gradient(x), a.T @ (a @ x), 1e-10)
    plan = nl.explain(gradient, x).plan()
    assert f"float64[{parts}, {columns}]" in plan and "chunks(1), outlined" in plan


@pytest.mark.parametrize("count", [20, 900])
@pytest.mark.parametrize("format", FORMATS if EVERYTHING else ["csr", "lil"])
def test_a_matrix_that_changes_gives_no_stale_result(format, count):
    a, x = scattered(40, 40, count, format=format), np.arange(40.0)

    def function(x):
        return a @ x, (a.tocsr()[1:] @ a.T).diagonal() * x[1:]

    compiled = nl.jit(function, fallback="error", engine="numpy")
    for step in range(5):
        for got, want in zip(compiled(x), function(x), strict=True):
            assert_same(got, want)
        if step == 3:
            a = scattered(40, 40, count + 5, seed=1, format=format)
        elif format in ("lil", "dok"):
            a[step, 7] = 5.0
        elif step % 2:
            a.data *= 2
        elif format in ("csr", "csc", "bsr"):
            a.indices[:] = 39 - a.indices
        else:
            a.setdiag(step + 1.0, step)


def test_rows_that_are_unpacked_are_not_stale():
    a = scattered(40, 40, 900)

    def function(x):
        first, *_ = a
        return first @ x + [*a][-1] @ x

    compiled = nl.jit(function, engine="numpy")
    for _ in range(2):
        assert_same(compiled(np.ones(40)), function(np.ones(40)))
        a.data *= 2


def test_products_with_other_patterns_need_no_new_capture(captures):
    compiled = nl.jit(nl.grad(lambda x, a: np.sum((2 * a.T @ ([a][0] @ x)) ** 2)), fallback="error")
    for seed in range(8):
        a, x = scattered(50, 30, 600 + 10 * seed, seed), np.arange(30.0)
        assert_same(compiled(x, a), 8 * a.T @ (a @ (a.T @ (a @ x))), 1e-9)
    assert len(captures) <= 4  # Those that show which sizes change.


@pytest.mark.parametrize("wrap", [lambda f: f, nl.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("format", ["csr", "coo"])
def test_the_derivative_by_a_matrix_has_its_pattern(format, wrap):
    a = OTHER.asformat(format)
    got = wrap(nl.grad(lambda given: VECTOR @ given["a"] @ VECTOR))({"a": a})["a"]
    assert_same(got, type(a)(np.outer(VECTOR, VECTOR) * (a.toarray() != 0)))
    tangent = wrap(lambda a: nl.jvp(lambda a: a @ a @ VECTOR, (a,), (2 * a,))[1])(a)
    assert_same(tangent, 4 * a @ a @ VECTOR)
    assert_same(nl.vjp(lambda a: a @ VECTOR, a)[1](VECTOR)[0], got)
    assert_same(wrap(nl.hessian(lambda a: a.power(2).sum()))(a), 2 * np.eye(a.nnz))


def test_an_entry_that_is_zero_keeps_its_derivative():
    def function(v):
        a = sparse.diags(v[:4]).tocsr() + sparse.csr_array(np.outer(v[3:], VECTOR))
        return (a @ a + a).sum() + a.multiply(OTHER).diagonal() @ VECTOR

    check(function, np.zeros(7))


def test_an_empty_row_is_no_singular_point(captures):
    a = sparse.csr_array((VALUES**2, (ROWS, COLUMNS)))
    gradient = nl.jit(nl.grad(lambda x: np.sum(np.sqrt(a @ x))), engine="numpy")(VECTOR**2)
    assert len(captures) == 1
    assert_same(gradient, slopes(lambda x: np.sum(np.sqrt(a @ x)), VECTOR**2), 1e-7)


def test_dropped_zeros_are_not_shown():
    def difference(v):
        return sparse.diags_array(v, format="csr") - sparse.eye_array(3, format="csr")

    v, infinite = np.array([3.0, 1.0, 2.0]), np.full(3, np.inf)
    assert_same(nl.jit(lambda v: difference(v) @ infinite)(v), difference(v) @ infinite)
    for spoil in (
        lambda a: a.power(-1),
        lambda a: a.multiply(infinite),
        lambda a: a * np.inf,
        lambda a: sparse.diags_array(infinite) @ a,
    ):
        with np.errstate(all="ignore"):
            got = nl.jit(lambda v, spoil=spoil: spoil(difference(v)).toarray(), engine="numpy")(v)
        assert_same(got, spoil(difference(v)).toarray())
    assert_same(nl.jit(difference)(v).indptr, difference(v).indptr)
    compiled = nl.jit(lambda v: difference(v).data, fallback="error")
    assert_same(compiled(v + 1), np.array([3.0, 1.0, 2.0]))
    with pytest.raises(UnsupportedError, match="`data` of a sparse matrix"):
        compiled(v)


CHANGES = [
    "a[0, 0] = v[1] * v[2]; a[2, 1] += v[0]; a[3, 3] = 0",
    "a[1, :] = 0; a[:, 1] = v[:4, None]; a[1, 1] = 1",
    "a[np.ix_([0, 2], [0, 2])] += np.outer(v[:2], v[2:4])",
    "a[[0, 2], [1, 3]] = v[:2]; a[2:, 2:] = OTHER[:2, :2]",
    "a.setdiag(v[3:]); a.setdiag(v[0], -1)",
    "a *= v[0]; a /= 3; a += OTHER; a -= a.T * 0.5",
    "b = a.T; b.data[1:] *= v[0]",
    "b = a.copy(); a.data = a.data**2; a = a + b",
    "a.data[0] = 0; a.eliminate_zeros(); a.sum_duplicates(); a.resize(3, 5)",
]


def change_cases():
    for name in ["csr_array", "lil_array", *["csc_matrix", "dok_array"] * EVERYTHING]:
        yield from ((name, x) for x in CHANGES if name[0] == "c" or ".data" not in x)


@pytest.mark.parametrize(("name", "change"), list(change_cases()))
def test_changes_in_place(name, change):
    start = f"a = sparse.{name}(sparse.coo_array((v, (ROWS, COLUMNS)), shape=(4, 4)))"
    check(defined([start, change, "return a.tocsr()"]), engine="numpy")


def test_assembly_by_elements_in_a_loop():
    def stiffness(springs):
        a = sparse.lil_matrix((8, 8))
        for k in range(7):
            a[k, k] += springs[k]
            a[k + 1, k + 1] += springs[k]
            a[k, k + 1] = a[k + 1, k] = -springs[k]
        return a.tocsr()

    check(stiffness)


def test_indices_that_vary_in_a_batch():
    def interpolated(points):
        left = np.floor(points).astype(int)
        weights, columns = np.r_[left + 1 - points, points - left], np.r_[left, left + 1]
        return sparse.coo_array((weights, ([0, 1, 0, 1], columns)), shape=(2, 7)) @ VALUES

    points, compiled = np.array([[0.5, 3.2], [5.9, 1.1]]), nl.jit(nl.vmap(interpolated))
    assert_same(compiled(points), np.interp(points, np.arange(7), VALUES))
    with pytest.raises(ValueError, match="index"):
        compiled(points + 1)


@pytest.mark.parametrize("cls", [sparse.csr_array, sparse.csr_matrix])
def test_rows_at_traced_positions(cls):
    a, x = cls(scattered(9, 4, 14)), VECTOR

    def by_batch(x, rows):
        return np.sum(np.sin(a[rows, :] @ x))

    def one_by_one(x, rows):
        total = 0.0
        for row in rows:
            total += np.sum(np.sin(a[row] @ x))
        return total

    batches = np.array([[3, -1, 3], [0, 5, 8]])
    want = [slopes(lambda x, rows=rows: by_batch(x, rows), x) for rows in batches]
    for function in (by_batch, one_by_one):
        compiled = nl.jit(nl.vmap(nl.grad(function), in_axes=(None, 0)), fallback="error")
        assert_same(compiled(x, batches), np.array(want), 1e-7)
    assert_same(nl.jit(lambda rows: a[rows])(batches[0]), a[batches[0]])
    with pytest.raises(IndexError):
        compiled(x, batches + 1)


def test_a_matrix_outside_the_function_is_written_to():
    a = scattered(30, 30, 600)
    expected = a.copy()

    def function(a, factor):
        a *= factor
        a.data[0] = factor
        return a.sum()

    for factor in (2.0, 3.0):
        assert_same(nl.jit(function)(a, factor), function(expected, factor))
        assert_same(a, expected)


def test_graph_algorithms_take_constants():
    def function(x):
        return x[csgraph.reverse_cuthill_mckee(sparse.eye_array(4, k=2, format="csr") + OTHER)]

    check(function, engine="numpy")


def test_what_has_no_rule_is_refused_by_name_unless_it_is_constant():
    assert nl.jit(lambda x: x * OTHER.argmax(), fallback="error")(1.0) == OTHER.argmax()
    with pytest.raises(UnsupportedError, match="`argmax` of a sparse matrix"):
        nl.jit(lambda x: (x * OTHER).argmax(), fallback="error")(1.0)
