"""The function that ``copyreg`` holds for each stored class.

``copy`` calls it too. Capture therefore follows this module's code as it follows ``copy``'s, and so
guards what a copy reads from its original.
"""

from __future__ import annotations

from typing import Any

from numlift._stored.writing import calling_module, with_tags


def reduce(instance: Any) -> Any:
    """The instance's own reduction, with tags in it unless it is for a copy."""
    reduction = instance.__reduce_ex__(4)
    return reduction if calling_module() == "copy" else with_tags(type(instance), reduction)
