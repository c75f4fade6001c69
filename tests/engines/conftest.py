import pytest


@pytest.fixture(params=["jax", "torch", "tensorflow"])
def engine(request):
    """Each engine that stands on a framework."""
    pytest.importorskip(request.param)
    return request.param
