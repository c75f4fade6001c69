"""Single calls that NumPy already leaves to compiled code, where numlift must keep up."""

import operator

import numpy

from benchmarks.workloads import scaled


def _normal(*shape):
    return numpy.random.default_rng(11).standard_normal(shape)


def _matrix(scale=1.0):
    order = scaled(1000, scale)
    root = _normal(order, order)
    return (root @ root.T / order + numpy.eye(order),)


def _two_matrices(scale=1.0):
    (matrix,) = _matrix(scale)
    return matrix, _normal(*matrix.shape)


def _complex_matrices(scale=1.0):
    a, b = _two_matrices(scale)
    return a + 1j * b, b - 1j * a


def _signal(scale=1.0):
    return (_normal(scaled(1 << 21, scale)),)


def _calling(name, part=None):
    """NumPy's function of this name, keeping one ``part`` of several results."""

    def make(np):
        function = operator.attrgetter(name)(np)
        return lambda *arrays: function(*arrays) if part is None else function(*arrays)[part]

    return make


LARGE = {
    "matmul": (_calling("matmul"), _two_matrices),
    "matmul-complex": (_calling("matmul"), _complex_matrices),
    "linalg-cholesky": (_calling("linalg.cholesky"), _matrix),
    "linalg-solve": (_calling("linalg.solve"), _two_matrices),
    "linalg-qr": (_calling("linalg.qr", 0), _matrix),
    "linalg-eigh": (_calling("linalg.eigh", 1), _matrix),
    "linalg-svd": (_calling("linalg.svd", 0), _matrix),
    "sort": (_calling("sort"), _signal),
    "argsort": (_calling("argsort"), _signal),
    "fft": (_calling("fft.fft"), _signal),
    "rfft": (_calling("fft.rfft"), _signal),
    "fft2": (_calling("fft.fft2"), _matrix),
}


def solve_one(a, b):
    return numpy.linalg.solve(a, b)


def make_stacked_solve(np):
    return lambda a, b: np.linalg.solve(a, b[..., None])[..., 0]


def small_systems(scale=1.0):
    count = scaled(100_000, scale)
    return _normal(count, 3, 3), _normal(count, 3)
