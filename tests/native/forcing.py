"""Choices that the native engine's cost model would never make. None may change a result."""

import contextlib
import dataclasses
import math
import random

import pytest
from native.guard_pages import fences

from numlift.engines.native import executable, schedule
from numlift.engines.native.llvm.target import baseline_target, host_target, narrower_target
from numlift.engines.native.lower import builder
from numlift.engines.native.plan.target import Target
from numlift.engines.native.runtime import get_threads, set_threads

# Thresholds, with values that bring small programs onto the paths of large ones, or the reverse.
THRESHOLDS = {
    "blocks_in_strip": [2],
    "deepest_group": range(11),
    "fewest_inside_border": [0],
    "fewest_parallel_iterations": [2],
    "fewest_private_terms": [1],
    "fewest_row_tiles": [1],
    "heap_pointers_in_registers": [1],
    "hot_iterations": [0],
    "iterations_in_block": [1, 2],
    "iterations_in_vector": [2, 4],
    "least_vector_gain": [0],
    "library_chunk_work": [1, 600, 3000],
    "lines_in_part": [50],
    "many_gathered_rows": [1],
    "most_inlined": [0],
    "most_iterations_masked": [0],
    "most_iterations_unblocked": [0],
    "most_unrolled_scalars": [0, 20],
    "narrowest_for_blas": [1, 2],
    "packed_bytes": [1, 2000],
    "rematerialised": [((math.inf, 0),), ((math.inf, 100),)],
    "rows_in_tile": [2, 4],
    "rows_in_wavefront": [2],
    "shortest_factored_axis": [1],
    "shortest_prefetched_rows": [0],
    "shortest_prefetched_stream": [0],
    "shortest_streamed_side": [2],
    "smallest_for_blas": [1],
    "statements_in_function": [0, 20],
    "terms_in_block": [1, 5, 12],
    "worth_hoisting": [1, 50],
    "worth_jamming": [0],
    "worth_skewing": [0],
    "worth_tiling_rows": [0],
    "worth_vectorising_nest": [0],
}
THREADING = {"chunk_work": 1, "fewest_chunks": 1, "work_per_accumulator_line": 1}
TIME_TILING = {"fewest_steps_in_block": 2, "step_worth_time_tiling": 0, "time_tile_bytes": (1, 1)}
TILING = {
    **TIME_TILING,
    "fewest_interior_elements": 0,
    "fewest_interior_iterations": 0,
    "fewest_tiles": 2,
    "rows_for_each_of_halo": 1,
    "small_scratch": 1,
    "tile_bytes": 1,
    "worth_tiling_bytes": 1,
}


class WideTarget(Target):
    """The host with the vectors of AVX-512, which LLVM splits if it must."""

    vector_bits = 512


def tune(patch, target=None, **thresholds):
    """Have the native engine compile with these thresholds."""
    target = target or executable.host_target()
    tuned = dataclasses.replace(target, tuning=target.tuning._replace(**thresholds))
    patch.setattr(executable, "host_target", lambda: tuned)


def force_order(patch, chooser):
    def in_any_order(roots, overwrites, order, *rest):
        return schedule.schedule(roots, overwrites, chooser.sample(order, len(order)), *rest)

    patch.setattr(builder, "schedule", in_any_order)


def _force_vectors_and_tiles(patch, chooser):
    def choose_at_random(plan, target, choose_widths=schedule.choose_widths):
        choose_widths(plan, target)
        for loop in plan.root.walk():
            loop.width = 1
        for loop in list(plan.root.walk())[1:]:
            fitting = [width for width in (1, 1, 2, 4, 4, 8) if width <= loop.axis.length]
            if not loop.in_order and not loop.vector_loop:
                loop.width, loop.registers = chooser.choice(fitting), chooser.choice([1, 2])
        return 0

    def jam_at_random(plan, tuning):
        for loop in list(plan.root.walk())[1:]:
            is_free = not loop.in_order and loop not in plan.tile_groups
            if is_free and len(loop.jammed_loops) < 2 and len(loop.body) < 100:
                loop.jam = chooser.choice([1, 1, 1, 2, 3])
        return 0

    patch.setattr(schedule, "choose_widths", choose_at_random)
    patch.setattr(schedule, "choose_jams", jam_at_random)


@contextlib.contextmanager
def forced(seed, tiled=False):
    """Kernels get a schedule by lot and guard pages around every buffer, and must free them."""
    chooser, host, threads = random.Random(seed), host_target(), get_threads()
    pages = fences(at_end=chooser.random() < 0.7)
    unfreed = pages.unfreed()
    with pytest.MonkeyPatch.context() as patch:
        pages.surround_kernels(patch)
        thresholds = {
            name: chooser.choice(values)
            for name, values in THRESHOLDS.items()
            if chooser.random() < 0.25
        }
        if chooser.random() < 0.6:
            force_order(patch, chooser)
            thresholds["worth_a_search"] = math.inf
        if chooser.random() < 0.6:
            _force_vectors_and_tiles(patch, chooser)
        thresholds |= {"largest_on_stack": -1} if chooser.random() < 0.8 else {}
        thresholds |= THREADING if chooser.random() < 0.5 else {}
        thresholds |= TILING if tiled or chooser.random() < 0.5 else {}
        wide = WideTarget(host.triple, host.cpu, host.features)
        tune(
            patch, chooser.choice([host, narrower_target(), baseline_target(), wide]), **thresholds
        )
        set_threads(chooser.choice([1, 2, 3]))
        try:
            yield
        finally:
            set_threads(threads)
    assert pages.unfreed() == unfreed, "a kernel did not free its scratch"
