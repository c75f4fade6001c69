"""Each sampler, as a pair of functions from a seed to (draws, leapfrog steps after warmup).

The first is a user's first fit, and so compiles. The second must compile nothing, and is made only
after the first has run. All sample in float64, with their chains in parallel and no progress bar.
"""

import functools
import os
import warnings

import numpy as np


def with_numlift(model, settings):
    from numlift import errors, mcmc, random

    warnings.simplefilter("ignore", errors.SamplingWarning)
    start, *data = model.inputs(settings.scale)
    options = {name: value for name, value in settings._asdict().items() if name != "scale"}
    log_density = model.make(np)

    def fit(seed):
        key = random.key(seed)
        found = mcmc.nuts(log_density, start, key=key, args=tuple(data), progress=False, **options)
        return found.draws, found.stats["n_steps"].sum()

    return fit, lambda: fit


def with_numpyro(model, settings):
    import numpyro
    from numpyro.infer import MCMC, NUTS

    numpyro.set_host_device_count(settings.chains)
    jax, start, log_density = _on_jax(model, settings)
    starts = jax.tree.map(lambda leaf: np.stack([leaf] * settings.chains), start)

    def run(key, start, chains):
        kernel = NUTS(
            potential_fn=lambda params: -log_density(params),
            max_tree_depth=settings.max_depth,
            step_size=settings.step_size or 1.0,
            adapt_step_size=settings.step_size is None,
        )
        lengths = {"num_warmup": settings.warmup, "num_samples": settings.draws}
        mcmc = MCMC(kernel, **lengths, num_chains=chains, progress_bar=False)
        mcmc.run(key, init_params=start, extra_fields=["num_steps"])
        return mcmc.get_samples(group_by_chain=chains > 1), mcmc.get_extra_fields()["num_steps"]

    def first(seed):
        draws, steps = jax.device_get(run(jax.random.PRNGKey(seed), starts, settings.chains))
        return draws, steps.sum()

    def compiled():
        """``MCMC.run`` compiles again at each call, so the whole of it is compiled beforehand."""
        keys = np.zeros((settings.chains, 2), np.uint32)
        program = jax.pmap(functools.partial(run, chains=1)).lower(keys, starts).compile()

        def again(seed):
            keys = np.random.default_rng(seed).integers(2**32, size=(settings.chains, 2))
            draws, steps = jax.device_get(program(keys.astype(np.uint32), starts))
            return draws, steps.sum()

        return again

    return first, compiled


def with_nutpie(model, settings):
    """It brings no compiler, so it calls JAX for each gradient."""
    import nutpie
    from jax.flatten_util import ravel_pytree
    from nutpie.compiled_pyfunc import from_pyfunc

    jax, start, log_density = _on_jax(model, settings)
    vector, unflatten = ravel_pytree(start)
    density = jax.jit(jax.value_and_grad(lambda x: log_density(unflatten(x))))

    def evaluate(x):
        value, gradient = density(x)
        return float(value), np.asarray(gradient)

    compiled = from_pyfunc(
        vector.size,
        lambda: evaluate,
        lambda *seeds: lambda x: {"x": x},
        [np.dtype(float)],
        [vector.shape],
        ["x"],
        make_initial_point_fn=lambda seed: np.array(vector),
    )

    def fit(seed):
        trace = nutpie.sample(
            compiled,
            chains=settings.chains,
            cores=len(os.sched_getaffinity(0)),
            tune=settings.warmup,
            draws=settings.draws,
            maxdepth=settings.max_depth,
            seed=seed,
            save_warmup=False,
            progress_bar=False,
        )
        return {"x": trace.posterior["x"].values}, trace.sample_stats["n_steps"].values.sum()

    return fit, lambda: fit


def _on_jax(model, settings):
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    start, *data = model.inputs(settings.scale)
    log_density, data = model.make(jax.numpy), jax.device_put(data)
    return jax, start, lambda params: log_density(params, *data)


SAMPLERS = {"numlift": with_numlift, "numpyro": with_numpyro, "nutpie": with_nutpie}
