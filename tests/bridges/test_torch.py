import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numlift as nl

X = np.array([[0.5, -1.5, 2.0], [1.0, 0.25, -0.75]])


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def layer(torch):
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor(X[0]))

        @nl.to_torch
        def activation(self, x):
            return np.tanh(x @ self.weight)

        def forward(self, x):
            return 2 * self.activation(x + 1).sum()

    return Layer()


@pytest.mark.parametrize("compiled", [False, True])
def test_a_module_trains_its_own_parameters(torch, layer, compiled):
    forward = torch.compile(layer, backend="aot_eager") if compiled else layer
    weight = X[0].copy()
    for _ in range(2):
        (gradient,) = torch.autograd.grad(forward(torch.tensor(X)), layer.weight)
        assert_allclose(gradient, 2 / np.cosh((X + 1) @ weight) ** 2 @ (X + 1))
        weight -= gradient.numpy()
        layer.weight.data -= gradient


def test_gradcheck_in_both_modes_and_to_second_order(torch):
    bridged = nl.to_torch(lambda x, z: (np.sin(x * z) * x[::-1], abs(z) ** 2, np.argmax(x)))
    inputs = [torch.tensor(x, requires_grad=True) for x in (X[0], X[0] + 1j * X[1])]
    assert torch.autograd.gradcheck(bridged, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(bridged, inputs)


def test_function_transforms(torch):
    bridged, func = nl.to_torch(lambda x: np.sum(x**3)), torch.func
    assert_allclose(func.vmap(func.grad(bridged), 1)(torch.tensor(X)), 3 * X.T**2)
    assert_allclose(func.hessian(bridged)(torch.tensor(X[0])), np.diag(6 * X[0]))


def test_a_result_whose_size_depends_on_the_data(torch):
    x = torch.tensor(X, requires_grad=True)
    nl.to_torch(lambda x: x[x > 0] ** 2)(x).sum().backward()
    assert_array_equal(x.grad, 2 * X * (X > 0))


def test_results_share_no_memory(torch):
    x = torch.tensor(X)
    results = nl.to_torch(lambda x: (x, x, x.T, np.ones(2)))(x)
    for result in results:
        result += 1
    assert_array_equal(x, X)
    assert_array_equal(results[0], X + 1)


def test_jit_sees_a_tensor_change_and_never_drops_its_gradient(torch):
    weight = torch.ones(3)
    compiled = nl.jit(lambda x: x * np.asarray(weight), engine="numpy")
    for value in (1, 2):
        weight.data[:] = value
        assert_array_equal(compiled(X), X * value)
    with pytest.raises(nl.errors.UnsupportedError, match=r"nl\.to_torch"):
        compiled(torch.ones(3, requires_grad=True))


def test_bad_tensors_are_named(torch):
    bridged = nl.to_torch(np.add)
    with pytest.raises(TypeError, match=r"no dtype for torch\.bfloat16"):
        bridged(torch.ones(2, dtype=torch.bfloat16), 1)
    with pytest.raises(ValueError, match="on cpu and meta"):
        bridged(torch.ones(2), torch.ones(2, device="meta"))
