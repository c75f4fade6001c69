"""The errors by which a loop refuses a derivative that would miss that of its limit."""

from numlift.errors import UnsupportedError
from numlift.ops.emit import Failure

UNSETTLED = Failure(
    UnsupportedError,
    "this loop met its tolerance before its derivative had converged, as after a warm start, and "
    "further iterations do not make it converge.\n  Write the solver with nl.fixed_point, give it "
    "a derivative with nl.custom_jvp, tighten its tolerance, or start it further from its "
    "solution.",
)
STAIRCASE = Failure(
    UnsupportedError,
    "the result of this search depends on a differentiated value only through comparisons, as in "
    "bisection, so the chain rule misses its slope.\n  Pass the result to nl.fixed_point as the "
    "start of a Newton step, give it a derivative with nl.custom_jvp, or hold it fixed with "
    "nl.stop_gradient.",
)
UNROLLED = Failure(
    UnsupportedError,
    "this loop met its tolerance before its derivative had converged, as after a warm start, and "
    "it cannot be continued because it does not stay a loop.\n  Tighten its tolerance, let no list "
    "grow in it and no variable change its shape, write it with nl.fixed_point, or hold its inputs "
    "fixed with nl.stop_gradient.",
)
