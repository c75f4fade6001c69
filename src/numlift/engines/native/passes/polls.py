"""Polling: which of the program's loops check for Ctrl-C, and whether to release the GIL."""

from __future__ import annotations

from numlift.engines.native.plan.contractions import Contraction
from numlift.engines.native.plan.kernels import Kernel
from numlift.engines.native.plan.nodes import size_range
from numlift.engines.native.plan.steps import Copy, For, If, LibraryCall, Plan, Step, Steps, While
from numlift.engines.native.plan.target import LONG_WORK, WORK_PER_MICROSECOND
from numlift.ir.sizes import Dim, Size, product

_BRANCH_WORK, _BYTES_PER_INSTRUCTION = 5, 8
# What a step that polls for itself counts towards the next poll around it. It is also enough to
# release the GIL, which a ufunc's loop takes in order to warn.
_STEP_WORK = LONG_WORK // 100
_ENDS_EARLY = 16  # A short `while` loop counts as so many times shorter than it can be.
_WORTH_RELEASING_GIL = 20 * WORK_PER_MICROSECOND


def insert_polls(plan: Plan) -> Plan:
    """The plan with the ``poll`` of each loop, and its ``releases_gil``."""
    body, work = _polled(plan.body)
    releases_gil = _most(work) >= _WORTH_RELEASING_GIL or bool(plan.sizes)
    return plan._replace(body=body, releases_gil=releases_gil)


def _most(work: Size) -> int:
    """A bound for where the sizes are not defined. Work that grows with them polls for itself."""
    low, high = size_range(work)
    return min(high, max(low, 0) + _STEP_WORK)


def _polled(steps: Steps) -> tuple[Steps, Size]:
    """The steps with their polls, and a bound on the work that those leave uncounted."""
    pairs = list(map(_polled_step, steps))
    return tuple(step for step, _ in pairs), sum(work for _, work in pairs)


def _polled_step(step: Step) -> tuple[Step, Size]:
    match step:
        case Kernel():
            work = step.schedule.root.work
            return step, work if isinstance(work, Dim) else min(work, _STEP_WORK)
        case Copy(destination):
            size = product(destination.shape) * destination.dtype.itemsize
            return step, min(size_range(size).high // _BYTES_PER_INSTRUCTION, LONG_WORK)
        case LibraryCall() | Contraction():
            return step, _STEP_WORK
        case If(is_rare=False):
            (if_true, first), (if_false, second) = map(_polled, (step.if_true, step.if_false))
            work = _most(first) + _most(second) + 2 * _BRANCH_WORK
            return step._replace(if_true=if_true, if_false=if_false), work
        case While():
            body, each = _polled(step.body)
            poll = _most(each) + _BRANCH_WORK
            if 0 < poll * step.most_iterations <= LONG_WORK // 4:
                return step._replace(body=body), poll * step.most_iterations // _ENDS_EARLY
            return step._replace(body=body, poll=poll), 0
        case For():
            body, each = _polled(step.body)
            each += _BRANCH_WORK
            total = _most(each) * (step.counter.range.high + 1)
            is_long = total > LONG_WORK
            uncounted = _STEP_WORK if step.is_outlined else 0 if is_long else total
            return step._replace(body=body, poll=each if is_long else 0), uncounted
    return step, 0
