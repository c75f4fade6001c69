"""More benchmark programs, in other styles than those of ``workloads`` but with its conventions."""

import warnings

import numpy

from benchmarks.workloads import scaled

# Group effects, gathered by index.


def make_group_effects(np):
    """Log posterior density of a Poisson regression with crossed shop and day effects."""

    def log_density(params, features, shop, day, counts):
        spread = np.exp(params["log_spread"])
        log_rate = features @ params["slopes"] + spread * params["shop"][shop] + params["day"][day]
        log_prior = -0.5 * (np.sum(params["shop"] ** 2) + np.sum(params["day"] ** 2))
        return log_prior + np.sum(counts * log_rate - np.exp(log_rate))

    return log_density


def group_effects_inputs(scale=1.0):
    rng = numpy.random.default_rng(7)
    n_rows, sizes = scaled(1_000_000, scale), {"slopes": 4, "shop": 2000, "day": 365}
    params = {name: rng.normal(0.0, 0.3, size) for name, size in sizes.items()}
    params["log_spread"] = numpy.array(-0.5)
    shop, day = (rng.integers(sizes[name], size=n_rows) for name in ("shop", "day"))
    return params, rng.standard_normal((n_rows, 4)), shop, day, rng.poisson(2.0, n_rows) * 1.0


# Large broadcasts, without vmap.


def make_gaussian_mixture(np):
    """Log-likelihood of a mixture of axis-aligned Gaussians, up to a constant."""

    def log_likelihood(params, points):
        z = (points[:, None, :] - params["mean"]) / np.exp(params["log_sd"])
        log_weight = params["logit"] - np.log(np.sum(np.exp(params["logit"])))
        joint = log_weight - np.sum(0.5 * z**2 + params["log_sd"], axis=2)
        peak = np.max(joint, axis=1)
        return np.sum(peak + np.log(np.sum(np.exp(joint - peak[:, None]), axis=1)))

    return log_likelihood


def gaussian_mixture_inputs(scale=1.0):
    """50,000 points in 10 dimensions, and 32 components."""
    rng = numpy.random.default_rng(8)
    params = {
        "mean": rng.standard_normal((32, 10)),
        "log_sd": rng.normal(0.0, 0.2, (32, 10)),
        "logit": rng.standard_normal(32),
    }
    return params, rng.normal(0.0, 1.5, (scaled(50_000, scale), 10))


# A multinomial logit with 50 parameters.


def make_wide_logit(np):
    def log_probability(params, row, draws):
        attributes, chosen = row
        utility = attributes @ params
        return np.sum(chosen * utility) - np.log(np.sum(np.exp(utility)))

    return log_probability


def wide_logit_inputs(scale=1.0):
    """20,000 choices among 5 alternatives."""
    rng = numpy.random.default_rng(9)
    n_rows, params = scaled(20_000, scale), rng.normal(0.0, 0.2, 50)
    attributes = rng.standard_normal((n_rows, 5, 50))
    choice = numpy.argmax(attributes @ params + rng.gumbel(size=(n_rows, 5)), axis=1)
    return params, (attributes, numpy.eye(5)[choice]), None


# Plain loops.


def make_stencil(np):
    def diffuse(initial):
        heat = initial.copy()
        rows, columns = heat.shape
        for _ in range(20):
            old = heat.copy()
            for i in range(1, rows - 1):
                for j in range(1, columns - 1):
                    around = old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1]
                    heat[i, j] = old[i, j] + 0.2 * (around - 4 * old[i, j])
        return heat

    return diffuse


def stencil_inputs(scale=1.0):
    return (numpy.random.default_rng(10).random((scaled(300, scale), 300)),)


def make_cholesky(np):
    def cholesky(matrix):
        n = len(matrix)
        lower = np.zeros((n, n))
        for i in range(n):
            for j in range(i + 1):
                rest = matrix[i, j]
                for k in range(j):
                    rest -= lower[i, k] * lower[j, k]
                if i == j:
                    lower[i, j] = np.sqrt(rest)
                else:
                    lower[i, j] = rest / lower[j, j]
        return lower

    return cholesky


def make_cholesky_by_slices(np):
    def cholesky(matrix):
        n = len(matrix)
        lower = np.zeros((n, n))
        for i in range(n):
            for j in range(i):
                lower[i, j] = (matrix[i, j] - lower[i, :j] @ lower[j, :j]) / lower[j, j]
            lower[i, i] = np.sqrt(matrix[i, i] - lower[i, :i] @ lower[i, :i])
        return lower

    return cholesky


def cholesky_inputs(scale=1.0):
    n = scaled(300, scale)
    factor = numpy.random.default_rng(11).standard_normal((n, n))
    return (factor @ factor.T + n * numpy.eye(n),)


def make_edit_distance(np):
    def edit_distance(source, target):
        table = np.zeros((len(source) + 1, len(target) + 1), dtype=np.int64)
        table[:, 0] = np.arange(len(source) + 1)
        table[0, :] = np.arange(len(target) + 1)
        for i in range(1, len(source) + 1):
            for j in range(1, len(target) + 1):
                substitution = table[i - 1, j - 1] + (0 if source[i - 1] == target[j - 1] else 1)
                table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, substitution)
        return table[-1, -1]

    return edit_distance


def edit_distance_inputs(scale=1.0):
    return tuple(numpy.random.default_rng(12).integers(4, size=(2, scaled(1000, scale))))


# Somebody else's library, unmodified.


def make_colour_library_chain(np):
    with warnings.catch_warnings(action="ignore"):  # About plotting, if Matplotlib is absent.
        import colour

    def colour_difference(rgb1, rgb2):
        lab1 = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(rgb1))
        lab2 = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(rgb2))
        return colour.delta_E(lab1, lab2, method="CIE 2000")

    return colour_difference
