"""Running a function that numlift lacks in NumPy or SciPy, from inside the program."""

from numlift.capture.fallback.calling import fall_back, following, is_library
from numlift.capture.fallback.policy import Policy, report

__all__ = ["Policy", "fall_back", "following", "is_library", "report"]
