"""Raising, or reporting, the floating-point errors that NumPy would for the user's operations.

Under default settings nothing is emitted. Otherwise each operation is followed by the tests of
``ops.signalling``: an exact test raises by itself, and a suspect operation is run again in real
NumPy, which decides. Derivatives are made from the program, and so are never checked.
"""

from __future__ import annotations

import builtins
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from numlift import ops
from numlift._records import NamedTuple, dataclass
from numlift.capture.context.scope import Scope, active_scope, current_scope
from numlift.capture.plain import leaves, lower, mapped
from numlift.capture.signals import refusal
from numlift.capture.state import logged_calls
from numlift.capture.state.libraries import is_internal_frame
from numlift.capture.state.recording import active
from numlift.capture.tracer import Kind, as_kind, from_value, kind_of
from numlift.ir import Atom, Dim, Equation
from numlift.ir.value import Value, filled
from numlift.ops import signalling
from numlift.ops.emit import Failure, uniform
from numlift.ops.error_settings import WARNINGS, ErrorSettings
from numlift.ops.libraries import is_foreign, is_scipys
from numlift.ops.primitives.rerun import CODES_PER_ERROR, RerunFailure, rerun
from numlift.ops.primitives.shorthand import branch
from numlift.ops.ufuncs import loop_dtypes

# In the order in which NumPy reports them.
_WORDING = {
    "divide": "divide by zero",
    "over": "overflow",
    "under": "underflow",
    "invalid": "invalid value",
}
# They warn about an empty or all-NaN slice, for which the program may do no arithmetic.
_STATISTICS = frozenset(
    getattr(np, prefix + name)
    for name in ["mean", "var", "std", "median", "quantile", "percentile"]
    for prefix in ("", "nan")
) | {np.nanmax, np.nanmin, np.average, np.cov, np.corrcoef}


class _Site(NamedTuple):
    """Where the user's operation is, as warning filters see it."""

    module: str
    file: str
    line: int


@dataclass(frozen=True)
class _OperandIndex:
    position: int
    kind: Kind


@dataclass(frozen=True, eq=False)
class Rerun:
    """The user's operation as a function of its traced operands, under its error settings."""

    function: Callable[..., Any]
    arguments: Any  # The positional and the named ones, with a slot for each traced operand.
    settings: ErrorSettings
    site: _Site

    @property
    def __name__(self) -> str:
        return getattr(self.function, "__name__", "operation")

    def __call__(self, *operands: Any) -> None:
        def fill(x: Any) -> Any:
            if type(x) is _OperandIndex:
                return as_kind(np.array(operands[x.position]), x.kind)
            return x.copy() if type(x) is np.ndarray else x

        args, options = mapped(fill, self.arguments)
        with self.settings.applied():
            _caller_at(self.site)(self.function, args, options)


@functools.lru_cache(256)
def _caller_at(site: _Site) -> Callable[..., Any]:
    """A function that makes a call, whose warnings seem to come from ``site``."""
    code = (lambda function, args, options: function(*args, **options)).__code__
    code = code.replace(co_filename=site.file, co_firstlineno=site.line)
    return FunctionType(code, {"__name__": site.module, "__builtins__": builtins})


class Checks:
    """Emits the floating-point checks for one operation, whose results are already computed."""

    def __init__(self, settings: ErrorSettings, site: _Site) -> None:
        self._settings, self._site = settings, site

    def of_ufunc(
        self,
        ufunc: np.ufunc,
        operands: Sequence[Any],
        options: Mapping[str, Any],
        results: Sequence[Value],
        outputs: Sequence[Any],
        where: Any,
        scalar_operator: Callable[..., Any] | None,
    ) -> None:
        """``outputs`` holds the arrays given as ``out``, or None in place of each that was not."""
        kinds, given = self._settings.modes, list(map(ops.as_value, operands))
        certain: dict[str, Any] = {}
        suspects: list[Any] = []
        if {x.dtype.kind for x in given} & set("fc") or results[0].dtype != bool:
            dtypes = loop_dtypes(ufunc, given, options.get("dtype"), "unsafe")[: ufunc.nin]
            pairs = list(zip(given, dtypes, strict=True))
            for x, dtype in pairs:
                suspects += self._of_conversion(x, dtype)
            converted = [ops.cast(x, dtype) for x, dtype in pairs]
            is_operator = scalar_operator is not None
            certain, tests = signalling.of_ufunc(ufunc, converted, results, kinds, is_operator)
            suspects += _within(where, tests) if kinds else []
        for out, result in zip(outputs, results, strict=True):
            suspects += [] if out is None else self._of_conversion(result, out.dtype)
        suspects.append(bool(self._settings.special) and is_scipys(ufunc))
        certain = {kind: _within(where, [certain[kind]])[0] for kind in certain if kind in kinds}
        named = {**options, "out": tuple(map(_blank, outputs)), "where": where}
        named = named if where is not True or any(x is not None for x in outputs) else {**options}
        if self._settings.reports:
            suspects, certain = [*suspects, *certain.values()], {}
        self._rerun_if(suspects, scalar_operator or ufunc, operands, named)
        name = f"scalar {ufunc.__name__}" if scalar_operator else ufunc.__name__
        for kind in filter(certain.__contains__, _WORDING):
            self._raise_if(certain[kind], kind, f"{_WORDING[kind]} encountered in {name}")

    def of_function(
        self, function: Any, args: Sequence[Any], options: Mapping[str, Any], result: Any
    ) -> None:
        """For a composition. It is suspect if any arithmetic on the way to its result is."""
        settings, given = self._settings, list(leaves((args, options)))
        results = [x for x in leaves(result) if isinstance(x, Value)]
        operands = [x for x in given if isinstance(x, Value)]
        equations = list(_steps_between(operands, results))
        found = [signalling.of_equation(equation, settings.modes) for equation in equations]
        suspects = [test for tests in found for test in tests or ()]
        if suspects or function in _STATISTICS:
            suspects += [~np.isfinite(x) for x in results if x.dtype.kind in "fc"]
        for number in _constant_floats((args, options)):
            for dtype in {x.dtype for x in results}:
                suspects += signalling.of_cast(ops.as_value(number), dtype, settings.modes)
        uses = {getattr(equation.primitive, "function", None) for equation in equations} - {None}
        suspects.append(bool(settings.special) and any(map(is_scipys, uses)))
        suspects.append(any(map(is_foreign, uses)))
        warning = _own_warning(function, args, options, operands) if settings.filters else None
        self._rerun_if([*suspects, warning is not None], function, args, options, warning)

    def of_cast(self, x: Any, dtype: np.dtype[Any], convert: Callable[..., Any]) -> None:
        """For ``convert(x, dtype)``, where ``x`` is an operand or a nest of them."""
        values = (ops.as_value(leaf) for leaf in _numbers(x))
        suspects = [test for value in values for test in self._of_conversion(value, dtype)]
        self._rerun_if(suspects, convert, (x, dtype), {})

    def _of_conversion(self, x: Value, dtype: np.dtype[Any]) -> list[Any]:
        if x.dtype.kind == "c" and dtype.kind in "iuf":
            category = np.exceptions.ComplexWarning
            message = "Casting complex values to real discards the imaginary part"
            if self._settings.is_error(category, message, self._site.module, self._site.line):
                ops.fail_where(ops.as_value(True), Failure(category, message))
        return signalling.of_cast(x, dtype, self._settings.modes) if self._settings.modes else []

    def _raise_if(self, failed: Any, kind: str, message: str) -> None:
        settings, site = self._settings, self._site
        if settings.modes[kind] == "raise":
            ops.fail_where(ops.as_value(failed), Failure(FloatingPointError, message))
        elif settings.is_error(RuntimeWarning, message, site.module, site.line):
            ops.fail_where(ops.as_value(failed), Failure(RuntimeWarning, message))

    def _rerun_if(
        self,
        suspects: Iterable[Any],
        function: Callable[..., Any],
        args: Sequence[Any],
        options: Mapping[str, Any],
        warning: type[Warning] | None = None,
    ) -> None:
        suspect = _any(suspects)
        if uniform(suspect) is not None and not uniform(suspect):
            return
        operands: list[Value] = []

        def slotted(x: Any) -> Any:
            if not isinstance(x, Value | Dim | _Blank):
                return x
            operands.append(x.value if isinstance(x, _Blank) else Value(ops.as_value(x).atom))
            return _OperandIndex(len(operands) - 1, kind_of(x))

        arguments = mapped(slotted, (tuple(args), dict(options)))
        call = Rerun(function, arguments, self._settings, self._site)
        if self._settings.reports:
            _report_if(suspect, call, operands)
            return
        classes = self._classes(warning)
        batched = ((),) * len(operands)
        code = rerun(suspect, suspect, *operands, function=call, classes=classes, batched=batched)
        for place, cls in enumerate(classes, 1):
            ops.fail_where(code & (CODES_PER_ERROR - 1) == place, RerunFailure(cls), code)

    def _classes(self, warning: type[Warning] | None) -> tuple[type[Exception], ...]:
        """What a rerun may raise, with subclasses first. Each gets a check that ``try`` can see."""
        settings = self._settings
        classes: list[type[Exception]] = [warning] if warning else []
        classes += [RuntimeWarning] if settings.filters else []
        classes += [FloatingPointError] if "raise" in settings.modes.values() else []
        classes += [sys.modules["scipy.special"].SpecialFunctionError] if settings.special else []
        return tuple(classes)


def checks() -> Checks | None:
    """The checks that the current operation needs, or None, as under default settings."""
    if active_scope() is None or (settings := ErrorSettings.current()).is_silent:
        return None
    if (state := active.recording) and state.warning_filters != WARNINGS.filters:
        state.sets_filters = True
    frame: FrameType | None = sys._getframe(1)
    is_called = False  # Whether it is the very function that a transform was given.
    while frame is not None and is_internal_frame(frame):
        module = frame.f_globals["__name__"]
        is_called = is_called or module == "numlift.capture.callees.foreign"
        if not (is_called or module.startswith("numlift.capture")):
            return None  # A transform's own arithmetic.
        frame = frame.f_back
    if frame is None:
        return Checks(settings, _Site("", "<unknown>", 1))
    site = _Site(frame.f_globals.get("__name__", ""), frame.f_code.co_filename, frame.f_lineno)
    if site.module.startswith("numlift.stats"):  # Its formulas stray outside their domains.
        settings = settings._replace(special={})
    return None if settings.is_silent else Checks(settings, site)


def check_assignment(update: Any, dtype: np.dtype[Any]) -> None:
    """Check the cast with which ``update`` has been written to an array of ``dtype``."""
    if getattr(update, "dtype", None) != dtype and (found := checks()):
        found.of_cast(lower(update), dtype, _assign)


def _assign(update: Any, dtype: np.dtype[Any]) -> None:
    np.empty(np.shape(update), dtype)[...] = update


def check_handler(handler: Any) -> None:
    """Refuse a handler for the modes "call" and "log" that will be gone when the program runs."""
    state = active.recording
    if handler is not None and (state is None or state.path_of(handler) is None):
        raise refusal(
            "a handler for floating-point errors is made inside the transformed function",
            "Make it outside, or put `with np.errstate(call=...)` around the call",
        )


def _report_if(suspect: Value, call: Rerun, operands: Sequence[Value]) -> None:
    """Have the program rerun the operation for its effects, once for each time that it is run."""
    state = active.recording
    if state is None:
        raise refusal(
            'np.errstate\'s modes "call", "log" and "print" cannot be kept in this program',
            'Use "raise" or "ignore"',
        )

    def report() -> list[Value]:
        logged_calls.emit(state, call, [from_value(x, Kind.ARRAY) for x in operands], {})
        return []

    if current_scope().session.handlers:  # A ``try`` sees no error from inside a branch.
        report()
    else:
        branch(suspect, report, list, lambda: Scope("a branch"))


def _any(tests: Iterable[Any]) -> Value:
    """Whether any element of any test is true. Tests of one shape share a reduction."""
    by_shape: dict[Any, Value] = {}
    for test in map(ops.as_array, tests):
        if (known := uniform(test)) is None:
            by_shape[test.shape] = by_shape[test.shape] | test if test.shape in by_shape else test
        elif known:
            return ops.as_array(True)
    found = (test.any() for test in by_shape.values())
    return functools.reduce(operator.or_, found, ops.as_array(False))


def _within(where: Any, tests: Sequence[Any]) -> list[Any]:
    return [test if where is True else ops.as_array(where, bool) & test for test in tests]


@dataclass(frozen=True)
class _Blank:
    """An array for a rerun to write to."""

    value: Value


def _blank(out: Any) -> _Blank | None:
    return None if out is None else _Blank(filled(out.traced_type.shape, 0, out.dtype))


def _numbers(x: Any) -> Iterator[Any]:
    """The operands in a nest of lists."""
    if isinstance(x, list | tuple):
        for item in x:
            yield from _numbers(item)
    elif isinstance(x, Value | int | float | complex | np.number) or _is_numeric_array(x):
        yield x


def _is_numeric_array(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind in "iufc"


def _constant_floats(arguments: Any) -> list[Any]:
    args, options = arguments
    return [x for x in (*args, *options.values()) if isinstance(x, float | np.floating)]


def _steps_between(operands: Sequence[Value], results: Sequence[Value]) -> Iterator[Equation]:
    """The equations of this scope by which ``results`` come from ``operands``, last first."""
    scope = current_scope()
    given = {scope.local(x.atom) for x in operands}
    wanted: set[Atom] = {x.atom for x in results} - given
    for equation in reversed(scope.equations):
        if not wanted:
            return
        if not wanted.isdisjoint(equation.results):
            yield equation
            wanted.difference_update(equation.results)
            sources = (x for x in equation.operands if getattr(x, "scope", None) == scope.scope)
            wanted.update(x for x in sources if x not in given)


def _own_warning(
    function: Any, args: Sequence[Any], options: Mapping[str, Any], operands: Sequence[Value]
) -> type[Warning] | None:
    """A warning that the call may issue whatever its numbers, so that it is always rerun."""
    if function is np.polyfit:
        return np.exceptions.RankWarning
    if (linalg := sys.modules.get("scipy.linalg")) and function is linalg.solve:
        return linalg.LinAlgWarning  # type: ignore[no-any-return]
    if function in (np.histogram, np.histogram_bin_edges) and any(
        x.dtype == bool for x in operands
    ):
        return RuntimeWarning
    dtypes = [np.dtype(x) for x in (*args, *options.values()) if isinstance(x, type | np.dtype)]
    dtypes += [np.dtype(options["dtype"])] if options.get("dtype") is not None else []
    if any(x.dtype.kind == "c" for x in operands) and any(d.kind in "iuf" for d in dtypes):
        return np.exceptions.ComplexWarning
    return None
