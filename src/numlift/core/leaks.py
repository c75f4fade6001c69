"""Finding tracers that outlive their transform, before anything uses them."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

from numlift.errors import EscapedTracerError
from numlift.ir import Var, building
from numlift.ir.builder import noting_scopes
from numlift.ops import Value
from numlift.ops.refusals import misuse


@contextlib.contextmanager
def check_leaks() -> Iterator[None]:
    """Raise ``EscapedTracerError`` if a tracer made in this block, by this thread, outlives it."""
    if building() is not None:
        problem = "check_leaks cannot tell what is leaked while a transform is still running"
        raise misuse(RuntimeError, problem, "Put it around the outermost call")
    with noting_scopes() as scopes:
        yield
    gc.collect()
    atoms = (getattr(thing, "atom", None) for thing in gc.get_objects() if type(thing) is Value)
    leaked = [atom for atom in atoms if isinstance(atom, Var) and atom.scope in scopes]
    if leaked:
        raise EscapedTracerError(
            "traced values have outlived the function that made them.\n"
            + "".join(sorted({f"  {var.type} made at {var.source}\n" for var in leaked}))
            + "  Return them, instead of keeping them in a queue, a cache or another object."
        )
