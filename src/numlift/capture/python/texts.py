"""Tracers as text: their values without ``jit``, and placeholders with it."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable
from typing import Any

from numlift.capture.context.scope import Session, active_scope
from numlift.capture.signals import refusal
from numlift.capture.tracer import ArrayTracer, Tracer, from_value
from numlift.ir import Atom

_PLACEHOLDER = re.compile(r"(<traced [^>]* #\d+>)")
_CONVERSION = re.compile(r"%[-+ #0-9.]*[a-zA-Z%]")


def text_of(tracer: Tracer, spell: Callable[[Any], str]) -> str:
    """``spell`` is ``str``, ``repr`` or a format."""
    if (known := tracer.known()) is not None:
        return spell(known)
    scope = active_scope()
    if scope is None:
        return f"<traced {tracer.traced_type}>"
    session, atom = scope.session, tracer.read().atom
    # Numbered, so that two values never make the same key.
    placeholder = f"<traced {tracer.traced_type} #{len(session.placeholders)}>"

    def example() -> str:
        if not session.examples.has(atom):
            return placeholder
        return spell(_example(tracer, atom, session))

    session.placeholders[placeholder] = example
    session.spellings[placeholder] = from_value(tracer.read(), tracer.traced_kind), spell
    return example() if scope.eager or session.examples.is_constant(atom) else placeholder


def _example(tracer: Tracer, atom: Atom, session: Session) -> Any:
    array = session.examples.of(atom)
    return array if isinstance(tracer, ArrayTracer) else tracer.real_of(array[()])


def split_text(text: str, session: Session) -> list[Any]:
    """Its plain pieces, with a tracer and its ``spell`` wherever it has a placeholder."""
    pieces = _PLACEHOLDER.split(text)
    return [session.spellings.get(piece, piece) for piece in pieces]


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


def has_placeholder(thing: Any) -> bool:
    return type(thing) is str and _PLACEHOLDER.search(thing) is not None


def percent_format(template: str, values: Any) -> str:
    """``template % values``, which would ask a tracer for its number."""
    items = list(values) if isinstance(values, tuple) else [values]
    positions = itertools.count()

    def convert(match: re.Match[str]) -> str:
        position = len(items) if match[0] == "%%" else next(positions)
        if position >= len(items) or not isinstance(items[position], Tracer):
            return match[0]
        items[position] = text_of(items[position], match[0].__mod__)
        return "%s"

    return _CONVERSION.sub(convert, template) % tuple(items)


def fill_in(error: BaseException, session: Session) -> None:
    """Put the values of this call into the message of an error that ends the capture."""

    def replace(text: str, placeholder: str) -> str:
        if placeholder not in text:
            return text
        return text.replace(placeholder, session.placeholders[placeholder]())

    def filled(argument: Any) -> Any:
        if isinstance(argument, Tracer):
            atom = argument.read().atom
            return (
                _example(argument, atom, session) if session.examples.has(atom) else str(argument)
            )
        if type(argument) is not str:
            return argument
        return functools.reduce(replace, session.placeholders, argument)

    error.args = tuple(map(filled, error.args))
