"""The user's side of the stored pickles. They name these, so keep each name and its meaning."""

import collections
import dataclasses
import math
import time
import warnings

import numpy as np
import scipy.linalg
import scipy.special

import numlift as nl
from numlift import random, stats

Pair = collections.namedtuple("Pair", "first second")
seen = []


def cubes(x):
    return np.sum(x**3)


def squares(x):
    return x**2


def power(x, n, scale=1.0):
    return scale * x**n


def scaled_cubes(scale, x):
    return scale * np.sum(x**3), x[0]


def centred(x):
    return x - nl.axis_mean(x, "rows")


@nl.jit
def decorated(x):
    return 2 * x


@nl.jit
@nl.grad
def decorated_twice(x):
    return np.sum(x**3)


@dataclasses.dataclass
class Shifted:
    shift: float

    @nl.jit
    def apply(self, x):
        return x + self.shift


def steep_jvp(primals, tangents):
    return squares(*primals), 7 * tangents[0]


def steep_term(tangent, result, x):
    return 7 * tangent


def steep_forward(x):
    return squares(x), None


def steep_backward(residuals, cotangent):
    return (7 * cotangent,)


def with_jvp():
    function = nl.custom_jvp(squares)
    function.defjvp(steep_jvp)
    return function


def with_jvps():
    function = nl.custom_jvp(squares)
    function.defjvps(steep_term)
    return function


def with_vjp():
    function = nl.custom_vjp(squares)
    function.defvjp(steep_forward, steep_backward)
    return function


def custom_rules(x):
    return np.sum(with_jvp()(x) + with_vjp()(x) + nl.checkpoint(squares)(x))


def squared_error(beta, row, draws):
    return (row["y"] - row["x"] @ beta) ** 2


def doubling_kernel(block, out):
    out[...] = 2 * block + nl.grid.program_id(0)


def own_block(i):
    return (i,)


def regression(run, x, scale):
    slope = run.sample("slope", stats.Normal(0, scale))
    noise = run.sample("noise", stats.HalfNormal(2))
    run.sample("y", stats.Normal(run.record("line", slope * x), noise))


def bowl(params):
    return -np.sum((params["mean"] - 3) ** 2) / 2


def double(x):
    return 2 * x


def same_type(x):
    return x


def double_jvp(tangents, result, x):
    return 2 * tangents[0]


def user_primitive():
    primitive = nl.core.Primitive("double")
    primitive.define_type(same_type)
    primitive.define_evaluation(double)
    primitive.define_jvp(double_jvp)
    return primitive


def mixer(key, counter):
    return [word * np.uint32(0x85EBCA6B) ^ key[k % 2] for k, word in enumerate(counter)]


# The functions below are stored as programs, and are their oracles in plain NumPy.


def layout(x):
    table = np.concatenate([x, x[::-1]]).reshape(2, 3).T + np.arange(2)
    table[0, :] = x[1:]
    np.add.at(table, (np.argsort(x), 0), np.sort(x))
    picked = table[np.argsort(-x)].astype(np.float32)
    return {"table": picked, "pair": Pair(np.cumsum(x) @ table, np.where(x > 1, x, 0).max())}


def control(x):
    total = 0.0
    for i in range(100):
        total = total + (x[0] * i if x[1] > i else x[2])
    if x[0] > 1:
        while total < 300:
            total = total + x[1]
    while total < 1000:
        total = total * 1.5
    return total


def sizes(x):
    n = len(x)
    return x[x > 1] * n, x[::2], x[2:], np.arange(n), x[: n - 1] + x[1:]


def writes(x):
    x[0] += x[1]
    return x.sum()


def special(x):
    s = scipy.special
    return s.softmax(x), s.xlogy(x, x), s.polygamma(1, x), s.expit(x), nl.stop_gradient(x)


def fourier(x):
    spectrum = np.fft.fft(x)
    return (
        spectrum.real,
        spectrum.round(3).imag,
        np.fft.ifft(spectrum),
        np.fft.irfft(np.fft.rfft(x)),
    )


def linear_systems(x):
    la, a = np.linalg, np.outer(x, x) + np.diag(x)
    factor = la.cholesky(a)
    solved = la.solve(a, x), scipy.linalg.solve_triangular(factor, x, lower=True), la.lstsq(a, x)[0]
    return *solved, la.det(a), la.slogdet(a)[1], la.pinv(a)


def factorisations(x):
    la, a = np.linalg, np.outer(x, x) + np.diag(x)
    symmetric = [(la.eigh(a, side)[0], la.eigvalsh(a, side)) for side in "LU"]
    general = np.sort(abs(la.eig(a)[0])), np.sort(abs(la.eigvals(a)))
    singular = la.svd(a)[1], la.svd(a, full_matrices=False)[1], la.svdvals(a)
    return symmetric, general, singular, la.qr(a)[0], la.qr(a, "raw")[1]


def factor_sums(x):
    a = np.outer(x, x) + np.diag(x)
    large = np.diag(np.tile(x, 3)) + 0.1
    return (
        np.linalg.det(large)
        + abs(np.fft.fft(x)).sum()
        + np.linalg.qr(a[:, :2], "complete")[1].sum()
    )


def halved(x):
    while x.sum() > 0.1:
        x = np.sin(x) / 2
    return x.sum()


def checks(x, i):
    if x[0] < 0:
        raise KeyError("negative")
    with np.errstate(divide="raise"):
        inverse = 1 / x[1]
    return x[i] + inverse + math.sqrt(x[2]) + (x[:i] * x[:2]).sum()


def overflows(x):
    with np.errstate(over="raise"):
        return np.exp(x)


def fallbacks(x):
    return np.roots(x + 1j), scipy.special.airy(x), np.bartlett(np.argmin(x) + 3)


def samplers(key, x):
    key, other = random.split(random.wrap_key_data(random.key_data(random.fold_in(key, 3))))
    return [
        random.bits(key, 2),
        random.uniform(key, 2, minval=x[0], maxval=5.0),
        random.normal(key, 2, loc=x[0]),
        random.exponential(key, 2),
        random.gumbel(key, 2),
        random.truncated_normal(key, x[0], 5.0),
        random.gamma(other, x),
        random.loggamma(other, x),
        random.beta(other, x, 2.0),
        random.integers(key, 0, 10, 2),
        random.poisson(key, x),
        random.categorical(key, x),
        random.Draws(key, 4, method="mlhs").array(2),
    ]


def truncated(x):
    return random.truncated_normal(random.key(1), x, 5.0).sum()


def mixed_bits(seed):
    return random.bits(random.key(seed, generator="stored mixer"), 2)


def prints(x):
    print("first", x[0])
    print("sum %.2f" % x.sum())  # noqa: UP031
    time.sleep(0)
    return 2 * x


def prints_formatted(x):
    print(f"sum {x.sum():.2f}")
    return 2 * x


def warns(x):
    warnings.warn("mind the gap", UserWarning, stacklevel=1)
    return 2 * x


def clock(x):
    return x + time.time()


def record(x):
    seen.append(float(x))
    return 2 * x


def calls_back(x):
    nl.debug_print("sum {:.2f}", x.sum())
    print("first", x[0])
    return x + nl.callback(record, x[1], result_type=float)


def normal_log_likelihood(beta, row, draws):
    return -squared_error(beta, row, draws) / 2
