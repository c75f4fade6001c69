"""Sparse matrices against plain SciPy, and their derivatives against finite differences."""

import linecache
import os

import numpy as np
import pytest
from scipy import sparse

import numlift as nl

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
    """Every operation on one class. Under NUMLIFT_TEST_ALL, on each."""
    for k, operation in enumerate(OPERATIONS):
        for name in CLASSES if EVERYTHING else [CLASSES[k % 4 * 2]]:
            yield name, operation


@pytest.mark.parametrize(("name", "operation"), list(operation_cases()))
def test_operations(name, operation):
    if (name[:3], operation) in REFUSED:
        pytest.skip("SciPy's storage would depend on the values")
    start = f"a = sparse.{name}(sparse.coo_array((v, (ROWS, COLUMNS)), shape=(4, 4)))"
    check(defined([start, f"return {operation}"]), engine="numpy")


@pytest.mark.parametrize("assembly", ASSEMBLIES)
def test_assemblies(assembly):
    check(defined([f"return {assembly}"]), engine="numpy")
