"""Calls from a program back to Python, logged so that a retry does not make them twice."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from numlift._records import NamedTuple, dataclass
from numlift.capture import trees
from numlift.capture.context.scope import current_scope
from numlift.capture.plain import concrete, mapped, to_value
from numlift.capture.signals import EffectsConflict
from numlift.capture.state.recording import Recording
from numlift.capture.tracer import Kind, as_kind, from_value, is_tracer, kind_of
from numlift.errors import UnsupportedError
from numlift.ir import ArrayType
from numlift.ir.context import run_context
from numlift.ops.primitives import host_call


@dataclass
class Call:
    """One call of a transformed function, over all the programs that are tried for it.

    A program that fails a guard has made exactly the Python calls that Python would have made up
    to there. The next program makes the same ones first, and gets their results from ``log``.
    """

    arguments: tuple[tuple[Any, ...], dict[str, Any]] = ((), {})
    log: list[Any] = field(default_factory=list)
    position: int = 0
    may_retry: bool = True
    keeps_log: bool = False  # Even of a program that cannot fail a guard.
    has_outputs: bool = False  # A deferred program has ended, so its writes may have begun.
    references: Sequence[Any] | Mapping[int, Any] = ()
    live: dict[Any, Any] = field(default_factory=dict)
    # An error cut it short of effects, or of the values in a message, that Python would have made.
    is_cut_short: bool = False
    python_has_raised: bool = False
    is_ordered: bool = False  # The running program makes its writes as it comes to them.
    is_in_barrier: bool = False
    memory: dict[int, Any] = field(default_factory=dict)  # What such a program writes, by ``ref``.
    changes_made: int = 0  # How many of the function's changes to containers have been delivered.
    locks: list[Any] = field(default_factory=list)  # Those that its capture holds.
    cannot_retry: Exception | None = None  # What to raise in place of trying another program.

    @property
    def can_start_again(self) -> bool:
        return not (self.position or self.log)

    def once(self, action: Callable[[], Any]) -> Any:
        self.position += 1
        if self.position <= len(self.log):
            if type(result := self.log[self.position - 1]) is _Raised:
                raise result.error
            return result
        try:
            result = action()
        except EffectsConflict:  # It comes before the call.
            self.position -= 1
            raise
        except Exception as error:
            self.python_has_raised = True
            self.log += [_Raised(error)] * self.may_retry
            raise
        if self.may_retry:
            self.log.append(result)
        return result

    def attempt(self, references: Any, may_retry: bool) -> contextlib.AbstractContextManager[None]:
        if self.cannot_retry is not None:
            raise self.cannot_retry
        self.position, self.references, self.may_retry = 0, references, may_retry or self.keeps_log
        return run_context.using(call=self)


class _Raised(NamedTuple):
    error: Exception


def running_call() -> Call:
    """The call whose program, or whose capture, is making a Python call in this thread."""
    call: Call | None = run_context.call
    assert call is not None
    return call


class Reference(NamedTuple):
    """An external object, by its position among those that each call fetches by path."""

    position: int


class Live:
    """An object, such as a generator, that an earlier Python call of the same run has made."""


@dataclass(frozen=True)
class MethodCaller:
    """Calls the method of this name on its first argument."""

    __name__: str

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, self.__name__)(*args, **kwargs)


@dataclass(frozen=True, eq=False)
class LoggedFunction:
    """The function of a ``host_call``: it rebuilds the arguments, and calls through the log."""

    function: Callable[..., Any]
    arguments: trees.Structure
    kinds: tuple[Kind, ...]
    objects: tuple[Reference | Live, ...]
    makes: tuple[Live, ...]
    returns: bool

    @property
    def __name__(self) -> str:
        return getattr(self.function, "__name__", "function")

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        result = self.result(arrays)
        return trees.flatten(result)[0] if self.returns else []

    def result(self, arrays: Sequence[Any]) -> Any:
        """What the function returns, from the log if an earlier attempt has called it."""
        call: Call | None = run_context.call
        if call is None and (self.objects or self.makes):
            raise UnsupportedError(
                "this program draws from a random generator, so it can only run under nl.jit"
            )
        call = call or Call()
        run = functools.partial(self._run, call, arrays)
        result = run() if self.function is _same else call.once(run)
        if self.makes:
            call.live.update(zip(self.makes, _as_list(result), strict=True))
        return result

    def _run(self, call: Call, arrays: Sequence[Any]) -> Any:
        def find(token: Reference | Live) -> Any:
            return call.live[token] if isinstance(token, Live) else call.references[token.position]

        values = map(as_kind, arrays, self.kinds)
        args, kwargs = self.arguments.unflatten(values)
        return self.function(*map(find, self.objects), *args, **kwargs)


def _as_list(result: Any) -> list[Any]:
    return result if type(result) is list else [result]


def export(state: Recording, stored: Any) -> None:
    """Keep values that are stored inside a transform, where no output can reach them."""
    scope = current_scope()
    if scope.outer is None or not scope.certain:
        return
    for leaf in trees.flatten(stored, is_tracer)[0]:
        is_inner = state.path_of(leaf) is None and leaf.known() is None
        if is_inner and scope.session.evaluator.has(leaf.read().atom):
            proxy = emit(state, _same, [leaf], {}, like=object())
            state.exported[id(leaf)] = _token_for(state, proxy), leaf


def _same(value: Any) -> Any:
    return value


def _snapshot(leaf: Any) -> Any:
    known = concrete(leaf)
    return known.copy() if type(known) is np.ndarray else known


def _token_for(state: Recording, value: Any) -> Reference | Live:
    if id(value) in state.live:
        token: Live = state.live[id(value)][0]
        return token
    return Reference(state.refer(value))


def emit(
    state: Recording,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    objects: Sequence[Any] = (),
    like: Any = None,
) -> Any:
    """Have the program call ``function(*objects, *args, **kwargs)`` here, at every call.

    Its result is ``like`` the one given: numbers or types, which become tracers; or an object or a
    list of objects, which stand for those that each call makes; or None, if it is not wanted.
    """
    arguments = mapped(_snapshot, (tuple(args), kwargs))
    results, structure = trees.flatten(like)
    made = [] if results or like is None else _as_list(like)
    logged = prepare(state, function, arguments, objects, made, bool(results))
    leaves = trees.flatten(arguments, is_tracer)[0]
    types = tuple(
        leaf if isinstance(leaf, ArrayType) else ArrayType(np.shape(leaf), np.asarray(leaf).dtype)
        for leaf in results
    )
    kinds = (None if isinstance(leaf, ArrayType) else kind_of(leaf) for leaf in results)
    values = host_call.bind(*map(to_value, leaves), function=logged, types=types)
    return structure.unflatten(map(from_value, values, kinds)) if results else like


def prepare(
    state: Recording,
    function: Callable[..., Any],
    arguments: Any,
    objects: Sequence[Any],
    made: Sequence[Any],
    returns: bool,
) -> LoggedFunction:
    """The function of a Python call whose operands are the tracers in ``(args, kwargs)``."""
    leaves, structure = trees.flatten(arguments, is_tracer)
    for proxy in made:
        state.live[id(proxy)] = Live(), proxy
    tokens = tuple(_token_for(state, value) for value in objects)
    makes = tuple(state.live[id(proxy)][0] for proxy in made)
    return LoggedFunction(function, structure, tuple(map(kind_of, leaves)), tokens, makes, returns)
