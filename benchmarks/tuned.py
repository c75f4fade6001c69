"""The workloads rewritten by hand to suit JAX and PyTorch, with their inputs laid out to match."""

import numpy

from benchmarks import workloads


def make_mixed_logit(np):
    """One vector of draws for each alternative, in place of an axis of three."""

    def log_probability(params, row, draws):
        asc_train, asc_car, b_cost, b_time, b_time_sd = params
        b_time_random = b_time + b_time_sd * draws
        weights = [
            row.available[j] * np.exp(asc + b_cost * row.cost[j] + b_time_random * row.time[j])
            for j, asc in enumerate([asc_train, 0.0, asc_car])
        ]
        chosen = sum(weight * row.chosen[j] for j, weight in enumerate(weights))
        return np.log(np.mean(chosen / sum(weights)))

    return log_probability


def make_colour_difference(np):
    """Channels as separate planes, and powers and roots through exp and log."""

    def power(base, exponent):
        return np.exp(exponent * np.log(base))

    def to_lab(planes):
        linear = [
            np.where(c <= 0.04045, c / 12.92, power((c + 0.055) / 1.055, 2.4)) for c in planes
        ]
        xyz = [
            (red * linear[0] + green * linear[1] + blue * linear[2]) / white
            for (red, green, blue), white in zip(
                workloads.SRGB_TO_XYZ, workloads.D65_WHITE, strict=True
            )
        ]
        fx, fy, fz = (
            np.where(c > (6 / 29) ** 3, power(c, 1 / 3), c * 841 / 108 + 4 / 29) for c in xyz
        )
        return 116 * fy - 16, 500 * (fx - fy), 200 * (fy - fz)

    return workloads.make_colour_difference(np, to_lab)


def as_planes(*images):
    return tuple(tuple(numpy.moveaxis(image, -1, 0).copy()) for image in images)


def make_marketing_mix(np):
    """Weeks on the last axis, and the power through exp and log."""
    n_lags = workloads.N_LAGS
    priors = {
        "log_half_point": (0.0, 0.8),
        "log_slope": (0.0, 0.4),
        "log_effect": (0.0, 2.0),
        "log_spread": (-1.0, 1.0),
        "log_noise": (0.0, 1.0),
        "geo_deviation": (0.0, 1.0),
        "geo_level": (0.0, 5.0),
        "week_level": (0.0, 5.0),
    }

    def normal(x, mean, sd):
        return np.sum(-0.5 * ((x - mean) / sd) ** 2 - np.log(sd))

    def log_density(params, media, sales):
        decay = 1 / (1 + np.exp(-params["logit_decay"]))
        weights = decay[:, None] ** np.arange(n_lags)[:, None, None]
        weights = weights / np.sum(weights, axis=0)
        end = media.shape[2]
        adstock = sum(weights[k] * media[..., n_lags - 1 - k : end - k] for k in range(n_lags))
        log_ratio = params["log_half_point"][:, None] - np.log(adstock)
        saturated = 1 / (1 + np.exp(np.exp(params["log_slope"])[:, None] * log_ratio))
        spread = np.exp(params["log_spread"])
        effect = np.exp(params["log_effect"] + spread * params["geo_deviation"])
        baseline = params["geo_level"][:, None] + params["week_level"]
        expected = baseline + np.sum(saturated * effect[:, :, None], axis=1)
        log_prior = np.sum(np.log(decay * (1 - decay)))
        log_prior += sum(normal(params[name], *prior) for name, prior in priors.items())
        return log_prior + normal(sales, expected, np.exp(params["log_noise"]))

    return log_density


def weeks_last(params, media, sales):
    return params, media.transpose(0, 2, 1).copy(), sales


def _unchanged(*arguments):
    return arguments


# By the factory of the form as written: the tuned form's factory, and how it wants its inputs.
_REWRITES = {
    workloads.make_mixed_logit: (make_mixed_logit, _unchanged),
    workloads.make_colour_difference: (make_colour_difference, as_planes),
    workloads.make_marketing_mix: (make_marketing_mix, weeks_last),
}


def rewrite(benchmark, np, arguments):
    """The tuned function and its arguments; those as written, where no rewrite was found."""
    make, lay_out = _REWRITES.get(benchmark.make, (benchmark.make, _unchanged))
    return make(np), lay_out(*arguments)
