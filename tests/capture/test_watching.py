"""What capture makes of Python code that runs without being rewritten."""

import gc
import sys
import time

import numlift as nl


def test_what_the_collector_runs_is_not_the_functions_own_call(monkeypatch):
    def on_collection(*_):
        time.time()

    errors = []
    monkeypatch.setattr(sys, "unraisablehook", errors.append)
    # It has no source, and makes enough objects to start a collection.
    sourceless = eval("lambda x: x * len([[] for _ in range(200_000)])")
    gc.callbacks.append(on_collection)
    try:
        assert nl.jit(lambda x: sourceless(x), fallback="error")(1.0) == 200_000
    finally:
        gc.callbacks.remove(on_collection)
    assert errors == []
    assert gc.isenabled()
