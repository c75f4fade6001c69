"""Choices that the native engine's cost model would never make. None may change a result."""

import contextlib
import importlib
import math
import random

import pytest
from native.guard_pages import fences

from numlift.engines.native import executable, schedule
from numlift.engines.native.codegen import regions
from numlift.engines.native.llvm.target import baseline_target, host_target, narrower_target
from numlift.engines.native.plan.target import Target
from numlift.engines.native.runtime import get_threads, set_threads

# Thresholds, with values that bring small programs onto the paths of large ones, or the reverse.
THRESHOLDS = {
    "codegen.arithmetic._HOT_TURNS": [0],
    "codegen.arithmetic._MOST_INLINED": [0],
    "codegen.batches._CHUNK_WORK": [1, 5000, 25_000],
    "codegen.block._DEEPEST_REGION": range(11),
    "prepare.products._NARROWEST_FOR_BLAS": [1, 2],
    "prepare.products._SMALLEST_FOR_BLAS": [1],
    "codegen.frame._HEAP_IN_REGISTERS": [1],
    "codegen.frame._STATEMENTS_IN_FUNCTION": [0, 20],
    "codegen.prefetch._SHORTEST_ROWS_BYTES": [0],
    "codegen.prefetch._SHORTEST_STREAM_BYTES": [0],
    "codegen.sweeps._MOST_TURNS_MASKED": [0],
    "codegen.sweeps._MOST_TURNS_UNBLOCKED": [0],
    "codegen.sweeps._STRETCHES_IN_BLOCK": [2],
    "codegen.sweeps._TURNS_IN_STRETCH": [1, 2],
    "codegen.turns._CHUNK_NANOSECONDS": [1],
    "codegen.turns._FEWEST_TURNS": [2],
    "fusion.axes._MANY_ROWS": [1],
    "fusion.axes._MOST_SCALARS_IN_ALL": [0, 20],
    "fusion.factoring._SHORTEST_AXIS": [1],
    "prepare.loops.rows._FEWEST_TILES": [1],
    "prepare.loops.rows._WIDTH": [2, 4],
    "prepare.loops.rows._WORTH_TILING": [0],
    "prepare.loops.vectors._LEAST_GAIN": [0],
    "prepare.loops.vectors._WIDTH": [2, 4],
    "schedule.jamming._WORTH_JAMMING": [0],
    "schedule.placement._RECOMPUTED": [((math.inf, 0),), ((math.inf, 100),)],
    "schedule.tasks._WORTH_HOISTING": [1, 50],
}
THREADING = ("_WORTH_THREADS", "_CHUNK_WORK", "_WORK_PER_TOTAL_BYTE")
TILING = {
    "schedule.bands._FEWEST_TILES": 2,
    "schedule.bands._ROWS_FOR_EACH_OF_HALO": 1,
    "schedule.bands._TILE_BYTES": 1,
    "schedule.bands._WORTH_TILING_BYTES": 1,
    "schedule.interiors._FEWEST_ELEMENTS": 0,
    "schedule.interiors._FEWEST_TURNS": 0,
    "plan.nests._SMALL_BUFFER": 1,
}


class WideTarget(Target):
    """The host with the vectors of AVX-512, which LLVM splits if it must."""

    vector_bits = 512


def _set(patch, path, value):
    module, name = path.rsplit(".", 1)
    patch.setattr(importlib.import_module(f"numlift.engines.native.{module}"), name, value)


def _force_order(patch, chooser):
    def in_any_order(roots, overwrites, order, *rest):
        return schedule.schedule(roots, overwrites, chooser.sample(order, len(order)), *rest)

    patch.setattr(regions, "schedule", in_any_order)
    patch.setattr(schedule, "_WORTH_A_SEARCH", math.inf)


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

    def jam_at_random(plan):
        for loop in list(plan.root.walk())[1:]:
            is_free = not loop.in_order and loop not in plan.bands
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
        for force in (_force_order, _force_vectors_and_tiles):
            if chooser.random() < 0.6:
                force(patch, chooser)
        for path, values in THRESHOLDS.items():
            if chooser.random() < 0.25:
                _set(patch, path, chooser.choice(values))
        if chooser.random() < 0.8:
            _set(patch, "codegen.frame._LARGEST_ON_STACK", -1)
        for name in THREADING if chooser.random() < 0.5 else ():
            _set(patch, f"codegen.chunks.{name}", 1)
        for path, value in TILING.items() if tiled or chooser.random() < 0.5 else ():
            _set(patch, path, value)
        wide = WideTarget(host.triple, host.cpu, host.features)
        target = chooser.choice([host, narrower_target(), baseline_target(), wide])
        patch.setattr(executable, "host_target", lambda: target)
        set_threads(chooser.choice([1, 2, 3]))
        try:
            yield
        finally:
            set_threads(threads)
    assert pages.unfreed() == unfreed, "a kernel did not free its scratch"
