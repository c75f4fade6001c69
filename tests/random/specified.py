"""The stream as docs/random-stream.md specifies it, in plain Python with no part of numlift."""

import itertools
import math
import re
from fractions import Fraction
from math import floor, pi, sqrt
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/random-stream.md").read_text(encoding="utf-8")

TAIL, CENTRE = (
    list(map(float, re.search(rf"^{name} = \[(.*?)\]", PAGE, re.M | re.S)[1].split()))
    for name in ("TAIL", "CENTRE")
)
ATANH = [1 / (2 * k + 1) for k in range(10)]
EXP = [1 / math.factorial(k) for k in range(14)]
SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(8)]
LOG2 = 0.6931471805599453


def philox(k0, k1, c0, c1, c2, c3):
    for _ in range(10):
        p, q = 0xD2511F53 * c0, 0xCD9E8D57 * c2
        c0, c1, c2, c3 = q >> 32 ^ c1 ^ k0, q % 2**32, p >> 32 ^ c3 ^ k1, p % 2**32
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c0, c1, c2, c3


def unit(w, bits=52):
    return (w // 2 ** (64 - bits) + 1 / 2) / 2**bits


def poly(x, c):
    while len(c) > 1:
        c = [c[k] + c[k + 1] * x for k in range(0, len(c) - 1, 2)] + c[len(c) // 2 * 2 :]
        x = x * x
    return c[0]


def log(x):
    m, e = math.frexp(x)
    m, e = (2 * m, e - 1) if m < sqrt(1 / 2) else (m, e)
    s = (m - 1) / (m + 1)
    return e * LOG2 + (s + s) * poly(s * s, ATANH)


def exp(x):
    x = min(max(x, -750), 750)
    k = floor(x * (1 / LOG2) + 0.5)
    return math.ldexp(poly(x - k * 0.693359375 - k * -0.00021219444005469057, EXP), k)


def normals(w, v):
    r = sqrt(-2 * log(unit(w))) * (-1) ** (v % 2)
    t = (unit(v) - 0.5) * (pi / 2)
    s = t * poly(t * t, SINE)
    return r * (1 - 2 * (s * s)), r * (2 * s * sqrt(1 - s * s))


def scaled(x):
    return poly((x - 4) * (1 / (x + 4)), TAIL) * (1 / (x + 4))


def tail(x):
    return log(scaled(x)) - 0.5 * (x * x)


def untail(y):
    t = sqrt(-2 * y)
    x = t - poly(t, [2.515517, 0.802853, 0.010328]) / poly(t, [1, 1.432788, 0.189269, 0.001308])
    m = scaled(x) * 2.5066282746310007
    d, h = (tail(x) - y) * m, 1 / m
    g = h - x
    return x + d * (1 + d * (d * ((g * (g + g - h) + 1) * (1 / 6)) - 0.5 * g))


def quantile(u):
    t = -log(4 * (u * (1 - u))) - 3
    if t <= 3:
        return (2 * u - 1) * poly(t, CENTRE)
    return -untail(log(u)) if u < 0.5 else untail(log(1 - u))


def reflected(number, base):
    return Fraction(number % base + reflected(number // base, base), base) if number else 0


def latin(x, order, shift, count):
    m = (count - 1).bit_length()
    while True:
        for t, factor in enumerate([0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F]):
            x = (x + (order >> 16 * t)) * factor % 2**m
            x = x ^ x >> (m + 1) // 2
        if x < count:
            x = (x + shift % 2**32 * count // 2**32) % count
            return min((x + unit(shift, 32)) / count, 1 - 2**-53)


class Key:
    """Each sampler gives element ``i``."""

    def __init__(self, seed):
        self.words = divmod(seed, 2**32)

    def block(self, i, n=0, domain=0):
        high, low = divmod(i % 2**64, 2**32)
        w0, w1, w2, w3 = philox(*self.words, low, high, n, domain)
        return w0 * 2**32 + w1, w2 * 2**32 + w3

    def derived(self, i, domain):
        return self.block(i, 0, domain)[0]

    def word(self, i):
        return self.block(i // 2)[i % 2]

    def uniform(self, i):
        return unit(self.word(i))

    def normal(self, i):
        return normals(*self.block(i // 2))[i % 2]

    def exponential(self, i):
        return -log(self.uniform(i))

    def gumbel(self, i):
        return -log(-log(self.uniform(i)))

    def bernoulli(self, i, p):
        return self.uniform(i) < p

    def integers(self, i, low, high):
        m = high - low
        products = (self.block(i, n)[0] * m for n in itertools.count())
        return low + next(each for each in products if each % 2**64 >= 2**64 % m) // 2**64

    def weighted(self, i, weights):
        totals = list(itertools.accumulate(weights))
        return sum(total <= self.uniform(i) * totals[-1] for total in totals)

    def categorical(self, i, logits):
        return self.weighted(i, [exp(x - max(logits)) for x in logits])

    def truncated_normal(self, i, a, b):
        u, la, lb = self.uniform(i), tail(min(abs(a), 1e10)), tail(min(abs(b), 1e10))
        s = 0 if a < 0 < b else max(la, lb)
        ta, tb = exp(la - s), exp(lb - s)
        above = (1 - u) * (1 - ta if a < 0 else ta) + u * tb
        below = (1 - u) * ta + u * (1 - tb if b > 0 else tb)
        if (b - a) * (1 + abs(a)) < 1e-8:
            x = a + (b - a) * u
        elif a >= 0 or (b > 0 and above < below):
            x = untail(s + log(above))
        else:
            x = -untail(s + log(below))
        return min(max(x, a), b)

    def factors(self, i, a, first):
        d = (a + 1 if a < 1 else a) - 1 / 3
        b = log(unit(self.block(i, first)[0])) / a if a < 1 else 0
        for n in itertools.count():
            y = 1 / (3 * sqrt(d)) * normals(*self.block(i, first + 2 * n + 1))[1]
            if (w := 1 + y) <= 0:
                continue
            if abs(y) < 1 / 64:
                r = -((y * y) * (y * y)) * poly(-y, [1 / k for k in range(4, 12)])
            else:
                r = log(w) - y * poly(y, [1, -1 / 2, 1 / 3])
            if log(unit(self.block(i, first + 2 * n + 2)[0])) <= 3 * (d * r):
                return d * (w * w * w), b

    def gamma(self, i, a):
        g, b = self.factors(i, a, 0)
        return g * exp(b)

    def loggamma(self, i, a, first=0):
        g, b = self.factors(i, a, first)
        return log(g) + b

    def beta(self, i, a, b):
        x = self.loggamma(i, a) - self.loggamma(i, b, 2**16)
        e = exp(-abs(x))
        return (e if x < 0 else 1) / (1 + e)

    def poisson(self, i, lam):
        if lam < 10:
            k, term, total = 0, exp(-lam), exp(-lam)
            while unit(self.block(i)[0]) > total and k < 100:
                k += 1
                term = term * lam / k
                total += term
            return k
        b = 0.931 + 2.53 * sqrt(lam)
        a, f = 0.02483 * b - 0.059, lam - floor(lam)
        for n in itertools.count():
            u, v = map(unit, self.block(i, n))
            m = 0.5 - abs(u - 0.5)
            o = floor((2 * a / m + b) * (u - 0.5) + f + 0.43)
            if (k := float(floor(lam) + o)) < 0:
                continue
            h = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (m * m) + b)
            h = h * (math.prod([float(lam)] * 8) / math.prod(k + j for j in range(1, 9)))
            z, d = k + 8, o - f + 8
            if abs(s := d / (z + lam)) < 0.17:
                e = d * s + 2 * z * (s * (s * s) * poly(s * s, ATANH[1:]))
            else:
                e = z * log(z / lam) - d
            series = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360]
            if log(h * sqrt(2 * pi * z)) <= -(e + poly(1 / (z * z), series) / z):
                return floor(lam) + o

    def draw(self, r, j, k, count, bases, distribution, method):
        c = r * len(bases) + k
        if method == "halton":
            u = float(reflected(self.derived(k, 5) // 2**32 + r * count + j + 1, bases[k]))
        elif method == "mlhs":
            u = latin(j, self.derived(2 * c, 5), self.derived(2 * c + 1, 5), count)
        elif distribution == "normal":
            return self.normal(c * count + j)
        else:
            u = self.uniform(c * count + j)
        return {"uniform": u, "symmetric_uniform": 2 * u - 1, "normal": quantile(u)}[distribution]
