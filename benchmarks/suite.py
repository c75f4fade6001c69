"""What is measured, against whom, and the goals."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks import fields, loops, programs, routines, workloads


class Contender(NamedTuple):
    module: str
    package: str


CONTENDERS = {
    "numlift": Contender("with_numlift", "numlift"),
    "numlift-rowwise": Contender("with_rowwise", "numlift"),
    "numpy": Contender("with_numpy", "numpy"),
    "jax": Contender("with_jax", "jax"),
    "jax-tuned": Contender("with_jax_tuned", "jax"),
    "torch": Contender("with_torch", "torch"),
    "torch-tuned": Contender("with_torch_tuned", "torch"),
    "numba": Contender("with_numba", "numba"),
    "numba-tuned": Contender("with_numba_tuned", "numba"),
}


@dataclass(frozen=True)
class Benchmark:
    make: Callable
    inputs: Callable
    peers: tuple[str, ...]
    order: int = 0
    """0 asks for the value, 1 for its gradient too, and 2 for the Hessian and BHHH as well."""
    by_row: bool = False
    """Whether the function is ``f(params, row, draws)``, to be summed over the rows."""
    stays_on_host: bool = False
    """Whether passing NumPy arrays in and out is part of the time, for peers as written."""
    per_element: Callable | None = None
    """What numlift runs under ``vmap``, where the peers take whole stacks."""
    package: str = "numpy"
    family: str = "workloads"
    """Which of the report's tables it belongs in."""
    speed_goals: dict[str, float] = field(default_factory=dict)
    """How many times faster than a peer numlift must be."""
    first_call_goals: dict[str, float] = field(default_factory=dict)

    @property
    def contenders(self) -> tuple[str, ...]:
        return ("numlift", *(["numlift-rowwise"] if self.by_row else []), *self.peers)


_ARRAY_PEERS = ("numpy", "jax", "jax-tuned", "torch", "torch-tuned")
_mixed_logit = functools.partial(Benchmark, workloads.make_mixed_logit, by_row=True)
_loops = functools.partial(
    Benchmark, peers=("numpy", "numba"), family="loops", speed_goals={"numpy": 1, "numba": 1 / 1.2}
)
_tuned_loops = functools.partial(_loops, peers=("numpy", "numba", "numba-tuned"))
_only_tuned = functools.partial(
    _loops, peers=("numpy", "numba-tuned"), speed_goals={"numpy": 1, "numba-tuned": 1}
)
_routine = functools.partial(
    Benchmark, peers=("numpy",), family="routines", speed_goals={"numpy": 1 / 1.1}
)
_array = functools.partial(Benchmark, family="arrays", speed_goals={"jax": 0.9})

BENCHMARKS = {
    "logit": _mixed_logit(
        workloads.mixed_logit_inputs,
        (*_ARRAY_PEERS, "numba"),
        order=1,
        speed_goals={"jax": 10, "jax-tuned": 2.5},
        first_call_goals={"jax": 1.5},
    ),
    "logit-hessian": _mixed_logit(
        workloads.mixed_logit_inputs,
        ("jax", "jax-tuned"),
        order=2,
        speed_goals={"jax": 20, "jax-tuned": 5},
    ),
    "logit-hessian-10x": _mixed_logit(
        lambda scale: workloads.mixed_logit_inputs(10 * scale), ("jax-tuned",), order=2
    ),
    "panel": Benchmark(
        workloads.make_panel_logit,
        workloads.panel_logit_inputs,
        ("numpy", "jax", "jax-tuned", "torch"),
        order=1,
        by_row=True,
        speed_goals={"jax": 8, "jax-tuned": 3},
    ),
    "rosenbrock": Benchmark(
        workloads.make_rosenbrock,
        workloads.rosenbrock_inputs,
        ("numpy", "jax", "jax-tuned", "torch", "numba"),
        order=1,
        stays_on_host=True,
        speed_goals={"jax": 10},
    ),
    "colour": Benchmark(
        workloads.make_colour_difference,
        workloads.colour_difference_inputs,
        _ARRAY_PEERS,
        speed_goals={"jax": 6, "torch-tuned": 1.3},
    ),
    "marketing": Benchmark(
        workloads.make_marketing_mix,
        workloads.marketing_mix_inputs,
        _ARRAY_PEERS,
        order=1,
        speed_goals={"jax": 8},
    ),
    "groups": _array(
        programs.make_group_effects,
        programs.group_effects_inputs,
        ("numpy", "jax", "torch"),
        order=1,
    ),
    "mixture": _array(
        programs.make_gaussian_mixture,
        programs.gaussian_mixture_inputs,
        ("numpy", "jax", "torch"),
        order=1,
    ),
    "wide-hessian": _array(
        programs.make_wide_logit,
        programs.wide_logit_inputs,
        ("jax", "jax-tuned"),
        order=2,
        by_row=True,
    ),
    "garch": Benchmark(
        workloads.make_garch,
        workloads.garch_inputs,
        ("numpy", "jax-tuned", "numba"),
        order=1,
        family="loops",
        speed_goals={"jax-tuned": 1},
    ),
    "stencil": _loops(programs.make_stencil, programs.stencil_inputs),
    "cholesky": _loops(programs.make_cholesky, programs.cholesky_inputs),
    "cholesky-slices": _loops(programs.make_cholesky_by_slices, programs.cholesky_inputs),
    "edit-distance": _loops(programs.make_edit_distance, programs.edit_distance_inputs),
    "kalman": _tuned_loops(loops.make_kalman, loops.kalman_inputs),
    "epidemics": _only_tuned(
        loops.make_epidemics, loops.epidemics_inputs, per_element=loops.epidemic
    ),
    "kepler": _only_tuned(
        loops.make_kepler, loops.kepler_inputs, per_element=loops.eccentric_anomaly
    ),
    "mandelbrot": _tuned_loops(loops.make_mandelbrot, loops.mandelbrot_inputs),
    "n-body": _tuned_loops(loops.make_gravity, loops.gravity_inputs),
    "hidden-markov": _only_tuned(loops.make_hidden_markov, loops.hidden_markov_inputs, order=1),
    "tridiagonal": _tuned_loops(loops.make_tridiagonal, loops.tridiagonal_inputs),
    "pair-histogram": _tuned_loops(loops.make_pair_histogram, loops.pair_histogram_inputs),
    "barrier-option": _tuned_loops(loops.make_barrier_option, loops.barrier_option_inputs),
    "page-rank": _tuned_loops(loops.make_page_rank, loops.page_rank_inputs),
    "insertion-sort": _loops(loops.make_insertion_sort, loops.insertion_sort_inputs),
    **{name: _routine(*row) for name, row in routines.LARGE.items()},
    "small-solves": _routine(
        routines.make_stacked_solve,
        routines.small_systems,
        per_element=routines.solve_one,
        speed_goals={"numpy": 1},
    ),
    **{
        name: _array(make, inputs, ("numpy", "jax"), order, by_row)
        for name, (make, inputs, order, by_row) in fields.DRAFTS.items()
    },
    "colour-library": Benchmark(
        programs.make_colour_library_chain,
        workloads.colour_difference_inputs,
        ("numpy",),
        package="colour",
        family="routines",
        speed_goals={"numpy": 10},
    ),
}
