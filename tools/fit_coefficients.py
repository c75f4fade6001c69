"""Derive the constants and polynomials of the vector maths.

Run ``python tools/fit_coefficients.py`` to rewrite ``coefficients.py``. It prints the relative
error that each polynomial leaves in the function it serves, in units of the rounding error.
"""

from pathlib import Path

import mpmath as mp

OUTPUT = Path(__file__).parents[1] / "src/numlift/engines/native/maths/coefficients.py"
HEADER = '''"""Written by tools/fit_coefficients.py; do not edit.

A polynomial lists its constant term first. A split constant is the sum of its parts.
"""
'''
NODES = 64


def rounded(value, bits, rounding="n"):
    return float(mp.mpf(value, prec=bits, rounding=rounding))


def split(value, *widths):
    """Parts of the given widths in bits. Rounding down keeps every part positive."""
    parts = []
    for bits in widths:
        parts.append(rounded(value - mp.fsum(parts), bits, "d" if bits < 53 else "n"))
    return parts


def fit(function, weight, low, high, terms, bits=53):
    """Weighted least squares on Chebyshev nodes, which comes close to the minimax polynomial.

    Coefficients are rounded one at a time, so that the later ones make up for the rounding.
    """
    angles = [mp.pi * (i + 0.5) / NODES for i in range(NODES)]
    nodes = [(high + low) / 2 + (high - low) / 2 * mp.cos(angle) for angle in angles]
    rest = mp.matrix([weight(x) * function(x) for x in nodes])
    coefficients = []
    for first in range(terms):
        basis = mp.matrix([[weight(x) * x**n for n in range(first, terms)] for x in nodes])
        coefficients.append(rounded(mp.lu_solve(basis.T * basis, basis.T * rest)[0], bits))
        rest -= basis[:, 0] * coefficients[-1]
    print(f"{terms} terms, {bits} bits: {float(mp.norm(rest, mp.inf) * 2**bits):.3g}")
    return coefficients


def fit_series(function, known, power, limit, terms, bits=53):
    """P such that function(x) = known(x) + x**power * P(x**2), for abs(x) up to the limit."""
    return fit(
        lambda z: (function(mp.sqrt(z)) - known(mp.sqrt(z))) / mp.sqrt(z) ** power,
        lambda z: mp.sqrt(z) ** power / function(mp.sqrt(z)),
        0,
        mp.mpf(limit) ** 2,
        terms,
        bits,
    )


def fit_exp(terms, bits):
    limit = mp.ln2 / 2 * 1.001
    return fit(
        lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.expm1(r), -limit, limit, terms, bits
    )


def definitions():
    """Each constant's name, meaning and value."""
    ratio, octant = 3 - 2 * mp.sqrt(2), mp.pi / 4 * 1.001

    def log_ratio(s):
        return 2 * mp.atanh(s)

    yield "LN2", "log(2); any exponent times the first part is exact", split(mp.ln2, 41, 53)
    yield "LN2_SINGLE", "The same for float32", split(mp.ln2, 15, 24)
    yield "LOG10_2", "log10(2), likewise", split(mp.log10(2), 41, 53)
    yield "LOG2_E", "log2(e)", split(1 / mp.ln2, 53, 53)
    yield "LOG10_E", "log10(e)", split(1 / mp.ln10, 53, 53)
    yield "HALF_PI", "pi / 2", split(mp.pi / 2, 53, 53, 53)
    yield "TWO_THIRDS", "2 / 3", split(mp.mpf(2) / 3, 53, 53)
    yield "EXP", "exp(r) = 1 + r + r**2 P(r)", fit_exp(10, 53)
    yield "EXP_SINGLE", "The same for float32", fit_exp(5, 24)
    yield (
        "LOG",
        "log((1 + s) / (1 - s)) = 2 s + s**3 P(s**2)",
        fit_series(log_ratio, lambda s: 2 * s, 3, ratio, 7),
    )
    yield (
        "LOG_SINGLE",
        "The same for float32",
        fit_series(log_ratio, lambda s: 2 * s, 3, ratio, 3, 24),
    )
    yield (
        "LOG_EXTENDED",
        "log((1 + s) / (1 - s)) = 2 s + 2/3 s**3 + s**5 P(s**2)",
        fit_series(log_ratio, lambda s: 2 * s + 2 * s**3 / 3, 5, ratio, 8),
    )
    yield (
        "CBRT",
        "(1 - e)**(-2/3) = P(e), to 30 bits",
        fit(lambda e: mp.cbrt(1 - e) ** -2, lambda e: 1, -0.11, 0.11, 7),
    )
    yield "SIN", "sin(r) = r + r**3 P(r**2)", fit_series(mp.sin, lambda r: r, 3, octant, 6)
    yield (
        "COS",
        "cos(r) = 1 - r**2 / 2 + r**4 P(r**2)",
        fit_series(mp.cos, lambda r: 1 - r**2 / 2, 4, octant, 6),
    )
    yield "ARCSIN", "arcsin(s) = s + s**3 P(s**2)", fit_series(mp.asin, lambda s: s, 3, 0.5, 13)
    yield "ARCTAN", "arctan(t) = t + t**3 P(t**2)", fit_series(mp.atan, lambda t: t, 3, 0.5, 12)


def main():
    mp.mp.prec = 400
    blocks = [HEADER]
    for name, meaning, values in definitions():
        lines = "".join(f"    {value!r},\n" for value in values)
        blocks.append(f"# {meaning}\n{name} = (\n{lines})\n")
    OUTPUT.write_text("\n".join(blocks))


if __name__ == "__main__":
    main()
