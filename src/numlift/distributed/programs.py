"""Captures the sums over one partition, for any number of rows, and sends that to the workers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numlift.api import engine_choice
from numlift.api.groups import GroupedData, offsets_of
from numlift.api.rowwise import rows_of, totals_of
from numlift.api.specialisation import Binder
from numlift.capture import trees
from numlift.capture.assumptions import Assumptions
from numlift.capture.calls import BoundInputs, Capture, Mode
from numlift.capture.driver import CaptureDriver
from numlift.capture.signals import SizeNeeded
from numlift.capture.state.arguments import Arguments
from numlift.capture.state.logged_calls import LoggedFunction, Reference
from numlift.capture.state.outcome import ProgramOutput
from numlift.capture.state.paths import Path
from numlift.capture.state.recording import LARGEST_CONSTANT
from numlift.distributed.cluster import Cluster, Worker
from numlift.distributed.sources import is_draws, open_container
from numlift.distributed.tasks import Bundle
from numlift.errors import UnsupportedError
from numlift.ir import Program, Symbol
from numlift.ops.primitives import host_call
from numlift.ops.refusals import explain, misuse
from numlift.passes.optimisation.lowering import lower
from numlift.transforms import optimise
from numlift.transforms.on_demand import flatten_to_arrays


class Task(NamedTuple):
    """The totals up to an ``order``, or each row's value or score."""

    order: int
    bhhh: bool = False
    is_by_row: bool = False


class Evaluation(NamedTuple):
    """One call, with zeros standing for a partition's rows. No capture can see a row's values."""

    task: Task
    arguments: tuple[Any, ...]  # The last ones of ``_partition_totals``.
    stand_ins: Sequence[Any]  # The number of the first row, and then the columns.
    has_slow_path: bool  # Whether a derivative has met a singular point.

    def positions_in(self, bound: BoundInputs) -> list[int]:
        positions = {id(leaf): position for position, leaf in enumerate(bound.leaves)}
        return [positions[id(stand_in)] for stand_in in self.stand_ins]


def _partition_totals(task: Task, params: Any, f: Any, rows: Any, *shared: Any) -> Any:
    first_row, data, draws, weights, *numbers = rows
    if numbers:
        first_row, offsets = numbers[0][0], offsets_of(numbers[0])
        leaves, nesting = flatten_to_arrays((draws, weights))
        draws, weights = nesting.unflatten(x if is_draws(x) else x[offsets[:-1]] for x in leaves)
        data = GroupedData(data, offsets)
    parts, structure = trees.flatten((data, draws), is_draws, open_container)
    data, draws = structure.unflatten(each._from_row(first_row) for each in parts)
    if task.is_by_row:
        return rows_of(task.order, f, params, data, draws, *shared)
    return totals_of(task.order, task.bhhh, f, weights, params, data, draws, *shared)


def _capture(
    evaluation: Evaluation, assumptions: Assumptions, likely_rows: int
) -> tuple[Capture, BoundInputs]:
    function = functools.partial(_partition_totals, evaluation.task)

    def run(shapes: dict[Path, Any]) -> tuple[Capture, BoundInputs]:
        driver = CaptureDriver(
            function, evaluation.arguments, {}, assumptions, Mode(has_effects=False)
        )
        driver.is_singular = evaluation.has_slow_path
        while True:
            with driver.attempt():
                return driver.capture(shapes)

    # With a fixed row count first, so that the user's errors come in their usual words.
    fixed, bound = run({})
    rows, columns = Symbol("rows", likely=likely_rows).size, evaluation.positions_in(bound)[1:]
    shapes: dict[Path, Any] = {
        path: (rows, *shape[1:]) if position in columns else shape
        for position, (path, shape) in enumerate(zip(fixed.inputs, fixed.shapes, strict=True))
    }
    if fixed.written:
        problem = "on a cluster, the function cannot write to an array that outlives the call"
        raise misuse(UnsupportedError, problem, "Write to a copy")
    try:
        return run(shapes)
    except SizeNeeded:
        problem = "the function depends on how its arrays lie in memory, which a cluster changes"
        remedy = "Pass separate arrays, made with np.ascontiguousarray"
        raise misuse(UnsupportedError, problem, remedy) from None


def _python_objects(program: Program, references: Sequence[Any]) -> dict[int, Any]:
    """The references that calls to Python take. A worker gets copies, so only functions may go."""
    objects = {}
    for equation in program.walk():
        if not isinstance(callee := equation.params.get("function"), LoggedFunction):
            continue
        for token in (*callee.objects, *callee.makes):
            if not (isinstance(token, Reference) and callable(references[token.position])):
                problem = "a worker cannot use a random generator, or any object that it may change"
                remedy = "Draw with nl.random.Draws, and give callbacks only numbers"
                raise UnsupportedError(explain(problem, remedy, equation.source))
            objects[token.position] = references[token.position]
    return objects


class PortableProgram:
    """One capture, and its copies on the workers."""

    def __init__(self, capture: Capture, engine: str | None, parameter_count: int) -> None:
        self._outcome, self._parameter_count = capture.outcome, parameter_count
        self._engine, self._device, guards = engine_choice.resolved(engine, None)
        # An extension's rules are captured here, where their source is.
        self._program = lower(optimise(capture.program), self._engine)
        self.bind = Binder(capture, guards).bind
        self._calls_python = any(
            equation.primitive is host_call or equation.primitive.runs_in_python
            for equation in self._program.walk()
        )
        self._bundle: Bundle | None = None
        self._copies: dict[Worker, Any] = {}

    @classmethod
    def of(
        cls, evaluation: Evaluation, assumptions: Assumptions, engine: str | None, likely_rows: int
    ) -> tuple[PortableProgram, BoundInputs]:
        capture, bound = _capture(evaluation, assumptions, likely_rows)
        return cls(capture, engine, len(Arguments(evaluation.arguments[:1], {}).leaves())), bound

    def prepare(
        self,
        cluster: Cluster,
        workers: Sequence[Worker],
        bound: BoundInputs,
        row_inputs: Sequence[int],
    ) -> tuple[dict[int, Any], dict[Worker, Any]]:
        """The inputs that travel, and for each worker a future of the rest, as it is now."""
        inputs = {k: leaf for k, leaf in enumerate(bound.leaves) if k not in row_inputs}
        others = list(inputs.items())[self._parameter_count :]
        large = {k: inputs.pop(k) for k, leaf in others if np.size(leaf) > LARGEST_CONSTANT}
        old = self._bundle
        # No guard covers what plain Python reads, so such a program is pickled anew.
        pickled = old.pickled if old and not self._calls_python else self._pickled(bound)
        if old is None or pickled != old.pickled or not _are_same(large, old.constants):
            snapshots = {position: np.array(leaf) for position, leaf in large.items()}
            self._bundle, self._copies = Bundle(pickled, snapshots), {}
        self._copies = {
            worker: self._copies.get(worker) or cluster.send(self._bundle, on=worker)
            for worker in workers
        }
        return inputs, self._copies

    def _pickled(self, bound: BoundInputs) -> bytes:
        import cloudpickle

        objects = _python_objects(self._program, bound.references)
        pickled: bytes = cloudpickle.dumps((self._engine, self._device, self._program, objects))
        return pickled

    def combine(self, outputs: Sequence[Sequence[Any]], bound: BoundInputs, task: Task) -> Any:
        """Add the partitions' totals in order, or join their rows. The rest is the same for all."""
        outcome, combined = self._outcome, list(outputs[0])
        for slot in outcome.slots[: outcome.result.leaf_count]:
            assert isinstance(slot, ProgramOutput)
            terms = [each[slot.position] for each in outputs]
            with np.errstate(all="ignore"):
                whole = np.concatenate(terms) if task.is_by_row else functools.reduce(np.add, terms)
            combined[slot.position] = whole
        return outcome.deliver(combined, bound.references)


def _are_same(arrays: dict[int, Any], snapshots: dict[int, Any]) -> bool:
    return all(
        np.array_equal(np.ravel(array).view(np.uint8), np.ravel(snapshots[key]).view(np.uint8))
        for key, array in arrays.items()
    )
