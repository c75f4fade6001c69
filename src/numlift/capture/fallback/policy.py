"""Warning or raising about a fallback, as the ``fallback`` option of ``jit`` asks."""

from __future__ import annotations

import contextlib
import warnings
from dataclasses import field

from numlift._records import dataclass
from numlift.capture.signals import Abort
from numlift.errors import FallbackError, FallbackWarning
from numlift.ir import SourceLine, building
from numlift.ir.context import trace_context
from numlift.ops.refusals import explain


@dataclass(eq=False)
class Policy:
    """One function's ``fallback`` option. Where such functions nest, "error" wins, then "allow"."""

    mode: str
    warned: set[tuple[str, SourceLine | None]] = field(default_factory=set)

    def applied(self) -> contextlib.AbstractContextManager[None]:
        return trace_context.using(fallback_policies=(*trace_context.fallback_policies, self))


def report(name: str, source: SourceLine | None, reason: str = "") -> None:
    """Warn or raise that ``name`` runs in Python. Outside ``jit`` there is nothing to report."""
    policies: tuple[Policy, ...] = trace_context.fallback_policies
    modes = {policy.mode for policy in policies}
    what = f"{name} is not compiled{reason and f' ({reason})'}, and runs in Python at each call"
    try:
        if "error" in modes:
            remedy = "Write it with other functions, or pass fallback='allow' to nl.jit"
            raise FallbackError(explain(what, remedy, source))
        if modes == {"warn"} and (name, source) not in policies[-1].warned:
            message = explain(what, "Pass fallback='allow' to nl.jit to accept that", source)
            file, line = source[:2] if source else ("<unknown>", 0)
            warnings.warn_explicit(message, FallbackWarning, file, line)
            policies[-1].warned.add((name, source))
    except (FallbackError, FallbackWarning) as error:  # The captured code must not catch it.
        raise error if building() is None else Abort(error) from None
