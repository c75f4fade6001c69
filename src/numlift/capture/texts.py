"""``str``, ``repr`` and ``format`` of tracers.

An eager trace shows the concrete value. Under ``jit`` the text holds a placeholder, which is filled
in when the text is printed or raised. Code that inspects such text is refused, unless it
only asks whether a regular expression matches.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift.capture.context.guards import specialise
from numlift.capture.context.scope import Session, active_scope, current_scope
from numlift.capture.plain import leaves
from numlift.capture.signals import refusal
from numlift.capture.tracer import ArrayTracer, ScalarTracer, Tracer, as_kind, from_value
from numlift.capture.unions.joining import UnionTracer
from numlift.ir import ArrayType, Atom
from numlift.ops.primitives import stop_gradient
from numlift.ops.primitives.routine import routine

_PLACEHOLDER = re.compile(r"(<traced [^>]* #\d+>)")
_CONVERTERS: dict[str, Callable[[Any], str]] = {"r": repr, "s": str, "a": ascii}
_CONVERSION = re.compile(r"%[-+ #0-9.]*[a-zA-Z%]")


def text_of(tracer: Tracer, spell: Callable[[Any], str]) -> str:
    """``spell`` is ``str``, ``repr`` or a format."""
    if (known := tracer.known()) is not None:
        return spell(known)
    scope = active_scope()
    if scope is None:
        return f"<traced {_label(tracer)}>"
    placeholder, session = placeholder_for(tracer, spell), scope.session
    is_constant = all(map(session.evaluator.is_constant, _atoms(session.spellings[placeholder][0])))
    return _real_text(placeholder, session) if scope.eager or is_constant else placeholder


def placeholder_for(tracer: Any, spell: Callable[[Any], str]) -> str:
    """Text that becomes ``spell`` of the tracer's real value when it is printed or raised."""
    session = current_scope().session
    if type(tracer) is not UnionTracer or tracer.has_array:
        tracer = from_value(tracer.read(), tracer.traced_kind)  # It may be written later.
    else:
        tracer.check_assigned()
        tracer = UnionTracer(tracer.members, tracer.flags, tracer.casts)
    # Numbered, so that two values never make the same key.
    placeholder = f"<traced {_label(tracer)} #{len(session.spellings)}>"
    session.spellings[placeholder] = tracer, spell
    return placeholder


def _real_text(placeholder: str, session: Session) -> str:
    """What a placeholder shows for the present arguments, or itself if that is not known."""
    tracer, spell = session.spellings[placeholder]
    has_value = all(map(session.evaluator.has, _atoms(tracer)))
    return spell(_concrete_value(tracer, session)) if has_value else placeholder


def _label(tracer: Tracer) -> str:
    return "number" if type(tracer) is UnionTracer else str(tracer.traced_type)


def _atoms(tracer: Tracer) -> list[Atom]:
    parts = (*tracer.flags, *tracer.members) if type(tracer) is UnionTracer else (tracer,)
    return [part.read().atom for part in parts if isinstance(part, Tracer)]


def _concrete_value(tracer: Any, session: Session) -> Any:
    if type(tracer) is UnionTracer:
        tracer = tracer.member_by(lambda flag: _concrete_value(flag, session))
    if not isinstance(tracer, Tracer):
        return tracer
    array = session.evaluator.evaluate(tracer.read().atom)
    return array if isinstance(tracer, ArrayTracer) else tracer.real_of(array[()])


def split_text(text: str, session: Session) -> list[Any]:
    """Its plain pieces, with a tracer and its ``spell`` wherever it has a placeholder."""
    pieces = _PLACEHOLDER.split(text)
    return [session.spellings.get(piece, piece) for piece in pieces]


def shown_value(thing: Any) -> tuple[Tracer, Callable[[Any], str]] | None:
    """If it is text that shows one NumPy value and nothing else, that and its ``spell``."""
    shown = current_scope().session.spellings.get(thing) if has_placeholder(thing) else None
    return shown if shown and type(shown[0]) in (ArrayTracer, ScalarTracer) else None


def join_text(*pieces: Any) -> str:
    """The text of what ``split_text`` gave, once real values have replaced its tracers."""
    return "".join(piece if type(piece) is str else piece[1](piece[0]) for piece in pieces)


def check_unread(*things: Any) -> None:
    """Python is about to look into these, where a placeholder would give the wrong answer."""
    if any(map(has_placeholder, things)):
        raise refusal(
            "the code looks into text that shows a traced value, which is not known until run time",
            "Test the number itself, or make the argument that it comes from static",
        )


def note_read(thing: Any) -> None:
    """Note that plain Python may look into ``thing``, if it holds a placeholder."""
    scope = active_scope()
    if scope and scope.session.spellings and any(map(has_placeholder, leaves(thing))):
        scope.session.may_read_text = True


def matched(search: Callable[[str], Any], text: str) -> _UnreadMatch | None:
    """The result of a pattern's method on ``text``, behind a guard on whether it matches."""
    pieces = split_text(text, current_scope().session)
    tracers = [piece[0] for piece in pieces if type(piece) is tuple]
    check_unread(text if UnionTracer in map(type, tracers) else "")
    template = [x if type(x) is str else (x[0].traced_kind, x[1]) for x in pieces]
    values = [stop_gradient(x) if x.dtype.kind in "fc" else x for x in (y.read() for y in tracers)]
    options = ("search", search), ("template", tuple(template))
    (flag,) = routine.bind(
        *values, function=_matches, options=options, types=(ArrayType((), bool),)
    )
    return _UnreadMatch(text) if specialise(flag, "a regular expression") else None


def _matches(*arrays: Any, search: Callable[[str], Any], template: Sequence[Any]) -> list[Any]:
    rest = iter(arrays)
    pieces = (x if type(x) is str else (as_kind(next(rest), x[0]), x[1]) for x in template)
    return [np.bool(search(join_text(*pieces)))]


class _UnreadMatch:
    """A match in text with a placeholder. Only its truth is known."""

    __hash__ = None  # type: ignore[assignment]  # So it cannot outlive the call.

    def __init__(self, text: str) -> None:
        self._text = text

    def __getattr__(self, name: Any) -> None:
        check_unread(self._text)

    __getitem__ = __getattr__


def has_placeholder(thing: Any) -> bool:
    return type(thing) is str and _PLACEHOLDER.search(thing) is not None


def field(value: Any, conversion: int, spec: str) -> str:
    """A field of an f-string. ``conversion`` is the code of "r", "s" or "a", or else -1."""
    value = value if conversion < 0 else _CONVERTERS[chr(conversion)](value)
    return _respelled(value, lambda text: format(text, spec)) if spec else format(value)


def _respelled(value: Any, spell: Callable[[Any], str]) -> str:
    """``spell(value)``, which must pad or cut the real text, and not a placeholder for it."""
    scope = active_scope()
    if scope is None or not has_placeholder(value):
        return spell(value)
    pieces = split_text(value, scope.session)
    if len(pieces) > 3:
        check_unread(value)
    before, (tracer, inner), after = pieces
    return text_of(tracer, lambda real: spell(before + inner(real) + after))


def percent_format(template: str, values: Any) -> str:
    """``template % values``, which would ask a tracer for its number."""
    items = list(values) if isinstance(values, tuple) else [values]
    positions = itertools.count()

    def convert(match: re.Match[str]) -> str:
        position = len(items) if match[0] == "%%" else next(positions)
        if position >= len(items):
            return match[0]
        if isinstance(item := items[position], Tracer):
            items[position] = text_of(item, match[0].__mod__)
        elif has_placeholder(item) and match[0] != "%s":
            items[position] = _respelled(item, match[0].__mod__)
        else:
            return match[0]
        return "%s"

    return _CONVERSION.sub(convert, template) % tuple(items)


def fill_in(error: BaseException, session: Session) -> None:
    """Put the values of this call into the message of an error that ends the capture."""

    def replace(text: str, placeholder: str) -> str:
        if placeholder not in text:
            return text
        return text.replace(placeholder, _real_text(placeholder, session))

    def filled(argument: Any) -> Any:
        if isinstance(argument, Tracer):
            has_value = all(map(session.evaluator.has, _atoms(argument)))
            return _concrete_value(argument, session) if has_value else str(argument)
        if type(argument) is not str:
            return argument
        return functools.reduce(replace, session.spellings, argument)

    error.args = tuple(map(filled, error.args))
