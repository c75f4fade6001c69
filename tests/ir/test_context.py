"""Ambient state lives in ``ir.context``: traces stay in their thread, and settings follow tasks."""

import asyncio
import contextvars
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import numlift as nl
from numlift.api.engine_choice import selected
from numlift.ir.context import TraceContext, trace_context


def test_no_other_module_declares_a_thread_local_or_a_context_variable():
    package = Path(nl.__file__).parent
    declaration = re.compile(r"threading\.local\b|import .*\blocal\b|ContextVar[(\[]")
    found = [path for path in package.rglob("*.py") if declaration.search(path.read_text("utf-8"))]
    assert found == [package / "ir" / "context.py"]


def test_fields_are_restored_after_an_error():
    before = dict(vars(trace_context))
    with pytest.raises(ZeroDivisionError):
        nl.jit(nl.grad(lambda x: nl.vmap(lambda y: 1 // 0, axis_name="i")(x)))(np.ones(3))
    assert vars(trace_context) == before


def test_an_unknown_field_is_refused():
    with pytest.raises(KeyError), TraceContext().using(bilder=None):
        pass


def test_another_thread_does_not_see_a_trace_even_in_a_copied_context():
    with trace_context.using(derivative_order=2), ThreadPoolExecutor(1) as pool:
        seen = pool.submit(contextvars.copy_context().run, lambda: trace_context.derivative_order)
        assert (trace_context.derivative_order, seen.result()) == (2, 0)


def test_settings_belong_to_a_task_and_pass_to_copied_contexts():
    async def choose(name):
        with nl.use_engine(name):
            await asyncio.sleep(0)
            return selected(), await asyncio.to_thread(selected)

    async def both():
        return await asyncio.gather(choose("numpy"), choose("native"))

    assert asyncio.run(both()) == [("numpy", "numpy"), ("native", "native")]
