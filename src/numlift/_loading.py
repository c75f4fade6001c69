"""Importing the parts of numlift when they are first needed."""

from __future__ import annotations

import gc
import importlib
import sys
from typing import Any


def load(name: str) -> Any:
    """The module ``numlift.<name>``, imported while the garbage collector rests.

    What an import makes lives as long as the process, so searching it for garbage is wasted.
    """
    name = f"numlift.{name}"
    if name in sys.modules or not gc.isenabled():
        return importlib.import_module(name)
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        if not gc.get_freeze_count():  # The pair moves every object to the oldest generation.
            gc.freeze()
            gc.unfreeze()
        gc.enable()
