"""JAX on the best rewrite that we found: chunks that fit the cache, a device per core, scan."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks import programs, tuned, workloads
from benchmarks.contenders.spelling import transformed
from benchmarks.contenders.with_jax import on_device
from numlift.engines.native.runtime import get_threads

_ROWS_PER_CHUNK = {
    workloads.make_mixed_logit: 24,
    workloads.make_panel_logit: 4,
    programs.make_wide_logit: 250,
}


def prepare(benchmark, arguments):
    function, arguments = tuned.rewrite(benchmark, jnp, arguments)
    if benchmark.make is workloads.make_garch:
        function = garch_by_scan
    if benchmark.by_row:
        return _in_chunks(benchmark, function, *arguments)
    return on_device(transformed(jax, jnp, benchmark, function), jax.device_put(arguments))


def garch_by_scan(params, returns):
    mean, omega, alpha, beta = params
    squares = (returns - mean) ** 2

    def step(variance, news):
        return news + beta * variance, variance

    _, variance = jax.lax.scan(step, jnp.mean(squares), omega + alpha * squares)
    return -0.5 * jnp.sum(jnp.log(2 * jnp.pi * variance) + squares / variance)


def _in_chunks(benchmark, function, params, rows, draws):
    cores, chunk_rows = get_threads(), _ROWS_PER_CHUNK[benchmark.make]
    jax.config.update("jax_num_cpu_devices", cores)
    mesh, split, whole = Mesh(jax.devices(), "cores"), PartitionSpec("cores"), PartitionSpec()

    # Rows of weight zero fill the last chunks.
    n_rows = len(jax.tree.leaves(rows)[0])
    positions = np.arange(n_rows + -n_rows % (cores * chunk_rows)).reshape(-1, chunk_rows)
    rows, draws = jax.tree.map(lambda column: column[positions % n_rows], (rows, draws))
    chunks = jax.device_put((((positions < n_rows) * 1.0, rows), draws), NamedSharding(mesh, split))

    def weighted(params, weight_and_row, draws):
        weight, row = weight_and_row
        return weight * function(params, row, draws)

    on_chunk = transformed(jax, jnp, benchmark, weighted)

    @jax.shard_map(mesh=mesh, in_specs=(whole, split), out_specs=whole, check_vma=False)
    def total(params, chunks):
        parts = jax.lax.map(lambda chunk: on_chunk(params, *chunk), chunks)
        return jax.lax.psum(tuple(part.sum(axis=0) for part in parts), "cores")

    return on_device(total, (jax.device_put(params, NamedSharding(mesh, whole)), chunks))
