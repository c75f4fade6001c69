"""SciPy's special functions in mpmath, and points at which to compare their derivatives."""

import itertools

import mpmath as mp

LINE = [-30, -13, -2.5, -1e-9, 0, 0.4, 3, 11.5, 25]
POSITIVE = [1e-6, 0.3, 1, 2.5, 9, 70]
UNIT = [1e-30, 1e-4, 0.3, 0.5, 0.999]
ANGLES = [-100.0, 10.0, 50.0]


def grid(*axes):
    return list(itertools.product(*axes))


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def upper_gamma(a, x):
    return mp.gammainc(a, x, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def student(df, t):
    return 0.5 + mp.sign(t) * lower_beta(0.5, df / 2, t * t / (df + t * t)) / 2


def box_cox(x, power):
    return mp.expm1(power * mp.log(x)) / power if power else mp.log(x)


def inverse_box_cox(y, power):
    return mp.exp(mp.log1p(power * y) / power if power else y)


@mp.extradps(120)
def bessel_k(v, x):
    """mpmath's own are slow at and beside a whole order, which a nudge avoids."""
    v += mp.mpf(10) ** -70
    if x > 200:
        return mp.besselk(v, x)
    return mp.pi / 2 * (mp.besseli(-v, x) - mp.besseli(v, x)) / mp.sinpi(v)


@mp.extradps(120)
def bessel_y(v, x):
    v += mp.mpf(10) ** -70
    return (mp.besselj(v, x) * mp.cospi(v) - mp.besselj(-v, x)) / mp.sinpi(v)


def spherical(bessel):
    return lambda n, x: mp.sqrt(mp.pi / 2 / x) * bessel(n + 0.5, x)


_GAMMA = [
    (1e-3, 1e-5),
    (1e-3, 0.9),
    (0.02, 1.1),
    (0.5, 1e-30),
    (0.5, 0.4),
    (1, 1),
    (1, 2),
    (3, 3.9),
]
_GAMMA += [(2.5, 0.3), (2.5, 60), (30, 5), (30, 30.5), (30, 31.5), (900, 880), (900, 1000)]
_BETA = [(2.5, 4, 0.3), (0.01, 0.02, 0.4), (0.01, 300, 2e-3), (0.5, 0.5, 1e-20), (1, 1, 0.5)]
_BETA += [(200, 0.03, 0.99), (200, 0.03, 0.999), (40, 60, 0.41), (400, 300, 0.5), (3, 50, 0.5)]
_SHAPES = grid([0.01, 1, 7.5, 3e8], [0.3, 150])
_BESSEL = [*grid([0.3, 2], [1e-3, 4.5, 40]), (-1.5, 0.7), (25.5, 20)]
_SCALED = [*_BESSEL, (1.5, 60), (3.3, 300)]
_POWERS = grid([0.01, 1.2, 40], [-2, 0, 1e-9, 0.7])
_KELVIN = [0.3, 2, 7]
_X = [-1, 0, 0.3, 1, 2.5]

# A string is an integer operand, which is held fixed.
FUNCTIONS = {
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), [-90, *LINE, 90]),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), [-90, *LINE, 90]),
    "logit": (lambda p: mp.log(p / (1 - p)), UNIT),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), LINE),
    "xlogy": (lambda x, y: x * mp.log(y), grid([0, -2], [1e-9, 3])),
    "xlog1py": (lambda x, y: x * mp.log1p(y), grid([0, -2], [1e-9, 3])),
    "erf": (mp.erf, [-9, -1e-9, 0, 0.4, 3]),
    "erfc": (mp.erfc, [-9, 0, 0.4, 3, 25]),
    "erfcx": (lambda x: mp.erfc(x) * mp.exp(x * x), [*LINE[1:], 12.5, 1e9]),
    "erfi": (mp.erfi, LINE[1:]),
    "dawsn": (lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), [*LINE, -1e9]),
    "erfinv": (mp.erfinv, [-0.999, 0, 0.3]),
    "erfcinv": (lambda p: mp.erfinv(1 - p), [1e-12, 0.3, 1.9]),
    "ndtr": (mp.ncdf, [*LINE[:-2], 9]),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)), [-1e9, -1e4, -17.5, -16.5, *LINE[:-1]]),
    "ndtri": (lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), [1e-12, *UNIT[1:]]),
    "ndtri_exp": (lambda y: mp.sqrt(2) * mp.erfinv(2 * mp.exp(y) - 1), [-20, -1, -1e-9]),
    "gamma": (mp.gamma, [-2.5, *POSITIVE]),
    "gammaln": (lambda x: mp.log(abs(mp.gamma(x))), [-40.2, -2.5, *POSITIVE, 1e12]),
    "loggamma": (mp.loggamma, POSITIVE),
    "rgamma": (mp.rgamma, [-3, -2.5, -1, 0, *POSITIVE]),
    "digamma": (mp.digamma, [-2.3, *POSITIVE, 1e12]),
    "polygamma": (lambda n, x: mp.psi(n, x), grid(["0", "1", "3"], [0.3, 9])),
    "factorial": (mp.factorial, [0.3, 4]),
    "beta": (mp.beta, _SHAPES[:-2]),
    "betaln": (lambda a, b: mp.log(mp.beta(a, b)), _SHAPES),
    "poch": (mp.rf, [(0.3, 2.5), (1e6, 0.5), (4, 0), (0, 1.5)]),
    "binom": (mp.binomial, [(7.5, 2.2), (1e6, 3), (3, 5), (2.5, -1)]),
    "comb": (mp.binomial, [(7.5, 2.2)]),
    "perm": (mp.ff, [(7.5, 2.2)]),
    "zeta": (mp.zeta, grid([1.1, 2, 30], [0.2, 1, 50])),
    "zetac": (lambda x: mp.zeta(x) - 1, [-7.3, 0.5, 1.1, 3, 50]),
    "gammainc": (lower_gamma, _GAMMA),
    "gammaincc": (upper_gamma, _GAMMA[::3]),
    "chdtr": (lambda df, x: lower_gamma(df / 2, x / 2), [(3, 0.5), (4.5, 30)]),
    "chdtrc": (lambda df, x: upper_gamma(df / 2, x / 2), [(4.5, 300)]),
    "gdtr": (lambda rate, a, x: lower_gamma(a, rate * x), [(2, 3.5, 0.4)]),
    "gdtrc": (lambda rate, a, x: upper_gamma(a, rate * x), [(2, 3.5, 40)]),
    "pdtr": (lambda k, mean: upper_gamma(k + 1, mean), [("3", 2.2), ("0", 50)]),
    "pdtrc": (lambda k, mean: lower_gamma(k + 1, mean), [("30", 2.2)]),
    "betainc": (lower_beta, _BETA),
    "betaincc": (lambda a, b, x: lower_beta(b, a, 1 - x), _BETA[::4]),
    "fdtr": (lambda m, n, x: lower_beta(m / 2, n / 2, m * x / (n + m * x)), [(3, 7, 0.2)]),
    "fdtrc": (lambda m, n, x: lower_beta(n / 2, m / 2, n / (n + m * x)), [(3, 7, 1e9)]),
    "stdtr": (student, grid([0.7, 4, 90], [-8, 0, 1e-3, 1.5])),
    "bdtr": (lambda k, n, p: lower_beta(n - k, k + 1, 1 - p), [("2", "9", 0.3)]),
    "bdtrc": (lambda k, n, p: lower_beta(k + 1, n - k, p), [("2", "9", 0.3)]),
    "nbdtr": (lambda k, n, p: lower_beta(n, k + 1, p), [("2", "9", 0.3)]),
    "nbdtrc": (lambda k, n, p: 1 - lower_beta(n, k + 1, p), [("2", "9", 0.3)]),
    "j0": (mp.j0, LINE),
    "j1": (mp.j1, LINE),
    "y0": (lambda x: bessel_y(0.0, x), POSITIVE[:4]),
    "y1": (lambda x: bessel_y(1.0, x), POSITIVE[:4]),
    "i0": (lambda x: mp.besseli(0, x), LINE),
    "i1": (lambda x: mp.besseli(1, x), LINE),
    "k0": (lambda x: bessel_k(0, x), [1e-6, 2.5]),
    "k1": (lambda x: bessel_k(1, x), [1e-6, 2.5]),
    "i0e": (lambda x: mp.besseli(0, x) / mp.exp(abs(x)), [-1e9, -3, 0.2, 49, 51, 1e5]),
    "i1e": (lambda x: mp.besseli(1, x) / mp.exp(abs(x)), [-1e9, -3, 0.2, 51, 53, 1e5]),
    "k0e": (lambda x: bessel_k(0, x) * mp.exp(x), [0.2, 51, 1e9]),
    "k1e": (lambda x: bessel_k(1, x) * mp.exp(x), [0.2, 53, 1e9]),
    "jv": (mp.besselj, _BESSEL),
    "jve": (mp.besselj, [(0.3, 4.5)]),
    "yv": (bessel_y, _BESSEL),
    "yve": (bessel_y, [(0.3, 4.5)]),
    "iv": (mp.besseli, _BESSEL),
    "kv": (bessel_k, _BESSEL),
    "ive": (lambda v, x: mp.besseli(v, x) / mp.exp(x), _SCALED[2:]),
    "kve": (lambda v, x: bessel_k(v, x) * mp.exp(x), _SCALED[6:]),
    "yn": (bessel_y, [("2", 1.5)]),
    "kn": (bessel_k, [("2", 1.5)]),
    "jvp": (lambda v, x: mp.besselj(v, x, 1), [(0.3, 1.5)]),
    "yvp": (lambda v, x: (bessel_y(v - 1, x) - bessel_y(v + 1, x)) / 2, [(0.3, 1.5)]),
    "ivp": (lambda v, x: mp.besseli(v, x, 1), [(0.3, 1.5)]),
    "kvp": (lambda v, x: -(bessel_k(v - 1, x) + bessel_k(v + 1, x)) / 2, [(0.3, 1.5)]),
    "spherical_jn": (spherical(mp.besselj), grid(["0", "2"], [0.1, 9])),
    "spherical_yn": (spherical(bessel_y), grid(["0", "2"], [0.1, 9])),
    "spherical_in": (spherical(mp.besseli), grid(["0", "2"], [0.1, 9])),
    "struve": (mp.struveh, [(0.3, 1.5), (2, 9)]),
    "modstruve": (mp.struvel, [(0.3, 1.5), (2, 9)]),
    "ber": (lambda x: mp.ber(0, x), [0, *_KELVIN]),
    "bei": (lambda x: mp.bei(0, x), [0, *_KELVIN]),
    "ker": (lambda x: mp.ker(0, x), [2]),
    "kei": (lambda x: mp.kei(0, x), [2]),
    "log1p": (mp.log1p, POSITIVE),
    "expm1": (mp.expm1, LINE),
    "exp2": (lambda x: 2**x, LINE),
    "exp10": (lambda x: 10**x, LINE),
    "cbrt": (mp.cbrt, POSITIVE),
    "exprel": (lambda x: mp.expm1(x) / x if x else 1, [-1e9, *LINE, 0.51]),
    "powm1": (mp.powm1, _POWERS),
    "cosm1": (lambda x: mp.cos(x) - 1, LINE),
    "sindg": (lambda x: mp.sinpi(x / 180), ANGLES),
    "cosdg": (lambda x: mp.cospi(x / 180), ANGLES),
    "tandg": (lambda x: mp.tan(mp.radians(x)), ANGLES),
    "cotdg": (lambda x: mp.cot(mp.radians(x)), ANGLES),
    "radian": (lambda d, m, s: mp.radians(d + m / 60 + s / 3600), [(10, 20, 30)]),
    "wrightomega": (lambda x: mp.lambertw(mp.exp(x)), LINE),
    "boxcox": (box_cox, _POWERS),
    "boxcox1p": (lambda x, power: box_cox(1 + x, power), _POWERS[4:8]),
    "inv_boxcox": (inverse_box_cox, grid([-0.3, 0.4], [-2, 0, 0.7])),
    "inv_boxcox1p": (lambda y, power: inverse_box_cox(y, power) - 1, grid([0.4], [0, 0.7])),
    "entr": (lambda x: -x * mp.log(x), POSITIVE),
    "rel_entr": (lambda x, y: x * mp.log(x / y), grid([1e-9, 2], [0.3, 1])),
    "kl_div": (lambda x, y: x * mp.log(x / y) - x + y, grid([1e-9, 2], [0.3, 1])),
    "huber": (
        lambda d, r: r * r / 2 if abs(r) < d else d * (abs(r) - d / 2),
        grid([1.3], [-4, 0, 0.5]),
    ),
    "pseudo_huber": (lambda d, r: d * (mp.hypot(d, r) - d), grid([1.3], [-1e6, 0, 1e-4, 2])),
    "expi": (mp.ei, [-30, -0.1, 4]),
    "exp1": (mp.e1, POSITIVE),
    "expn": (mp.expint, grid(["0", "1", "4"], [0.3, 9])),
    "spence": (lambda x: mp.re(mp.polylog(2, 1 - x)), [0.4, 1, 1.5]),
    "ellipk": (mp.ellipk, [-9, -1e-9, 0, 0.49, 0.51, 0.999999]),
    "ellipkm1": (lambda p: mp.ellipk(1 - p), [1e-12, 1, 3]),
    "ellipe": (mp.ellipe, [-9, -1e-9, 0, 0.49, 0.51, 0.999999]),
    "hyp0f1": (mp.hyp0f1, [(2.3, -3.5), (-1.4, 7)]),
    "hyp1f1": (mp.hyp1f1, [(2, 5, -3.5), (-0.7, 0.2, 4)]),
    "hyp2f1": (mp.hyp2f1, [(2, 1.5, 4, 0.3), (0.8, 2.4, 1.3, -7)]),
    "hyperu": (mp.hyperu, [("2", "4", 1.5)]),
    "eval_hermite": (mp.hermite, grid(["0", "1", "4"], [0.3])),
    "eval_hermitenorm": (lambda n, x: mp.hermite(n, x / mp.sqrt(2)) / 2 ** (n / 2), [("4", 0.3)]),
    "eval_legendre": (mp.legendre, grid(["0", "1", "4"], _X)),
    "eval_chebyt": (mp.chebyt, grid(["0", "1", "4"], _X)),
    "eval_chebyu": (mp.chebyu, grid(["0", "1", "4"], _X)),
    "eval_laguerre": (lambda n, x: mp.laguerre(n, 0, x), grid(["0", "1", "4"], [0.3])),
    "eval_genlaguerre": (mp.laguerre, [("4", 2, 0.3)]),
    "eval_gegenbauer": (mp.gegenbauer, [("4", 2, 0.3)]),
    "eval_jacobi": (mp.jacobi, [("4", 2, 1.5, 0.3)]),
}
