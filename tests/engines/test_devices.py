"""The same tests run on the CPU, and on a GPU where there is one."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numlift as nl
from numlift.api.engine_choice import framework_on

DATA = np.random.default_rng(0).normal(size=(3000, 3))


@pytest.fixture(params=["jax", "torch"])
def engine(request):
    pytest.importorskip(request.param)
    return request.param


@pytest.fixture(params=["cpu", "gpu"])
def device(request, engine):
    try:
        framework_on(engine, request.param)
    except ValueError as error:
        pytest.skip(str(error))
    return request.param


def loss(w, data):
    scores = np.zeros(4)
    scores[np.arange(len(data)) % 4] = data @ w
    for k in range(1, 4):
        scores[k] += scores[k - 1] / 2
    return np.sum(np.tanh(data @ w)) + scores[-1]


def test_numpys_answers_and_errors(engine, device):
    w, gradient = DATA[0], nl.value_and_grad(loss)
    compiled = pickle.loads(pickle.dumps(nl.jit(gradient, engine=engine, device=device.upper())))
    for got, want in zip(compiled(w, DATA), gradient(w, DATA), strict=True):
        assert_allclose(got, want, 1e-11, strict=True)
    with nl.use_engine(engine, device), pytest.raises(IndexError, match="index 3 is out"):
        nl.jit(lambda x, i: x[i])(w, 3)


def test_kept_data_crosses_once_and_goes_with_its_array(engine, device, monkeypatch):
    framework, sent = framework_on(engine, device), []
    send = framework.from_numpy

    def counting(array):
        copy = send(array)
        sent.extend([weakref.ref(copy)] if array.shape == DATA.shape else [])
        return copy

    monkeypatch.setattr(framework, "from_numpy", counting)
    data = nl.keep_on_device({"x": DATA, "label": "trips"})
    compiled = nl.jit(lambda w, data: data["x"] @ w)
    with nl.use_engine(engine, device=device):
        for w in DATA[:3]:
            assert_allclose(compiled(w, data), DATA @ w, atol=1e-12)
    assert len(sent) == 1
    del data
    gc.collect()
    assert sent[0]() is None


def test_a_bridge_leaves_its_results_on_the_device(engine, device):
    place = framework_on(engine, device)
    x = place.from_numpy(DATA.astype(np.float32))
    y = getattr(nl, f"to_{engine}")(np.square)(x)
    assert y.device == x.device == place.device
    assert_array_equal(place.to_numpy(y), np.square(DATA.astype(np.float32)))


def test_kept_data_cannot_change():
    source = DATA.copy()
    kept = nl.keep_on_device(source)
    source[:] = 0
    assert_array_equal(nl.jit(np.negative)(kept), -DATA)
    with pytest.raises(ValueError, match="WRITEABLE"):
        kept.flags.writeable = True


def test_a_missing_device_is_named_with_the_choices(engine):
    with pytest.raises(ValueError, match=r"no device 'gpu:99' here; choose from cpu"):
        nl.jit(np.sin, engine=engine, device="gpu:99")
    with pytest.raises(ValueError, match="a device has a name"):
        nl.set_engine(engine, device=0)
    with pytest.raises(ValueError, match="choose jax or torch"):
        nl.jit(np.sin, device="gpu")(1.0)
