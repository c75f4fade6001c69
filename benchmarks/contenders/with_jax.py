"""JAX on the source as written, with only the namespace swapped."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.contenders.spelling import transformed

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")


def start_up():
    jax.jit(jax.grad(jnp.sum))(np.ones(2))


def prepare(benchmark, arguments):
    function = transformed(jax, jnp, benchmark, benchmark.make(jnp))
    if benchmark.stays_on_host:
        compiled = jax.jit(function)
        return lambda: tuple(map(np.asarray, compiled(*arguments)))
    return on_device(function, jax.device_put(arguments))


def on_device(function, arguments):
    compiled = jax.jit(function)
    jax.block_until_ready(arguments)
    return lambda: jax.block_until_ready(compiled(*arguments))
