import numpy as np
import pytest
from numpy.testing import assert_allclose

import numlift as nl
from numlift.errors import UnsupportedError

X = np.array([[0.5, -1.5, 2.0], [1.0, 0.25, -0.75]])


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


@pytest.mark.parametrize(("rows", "xla"), [(2, True), (None, False)])
def test_a_training_step_reads_its_variable_afresh(tf, rows, xla):
    weight = tf.Variable(X[0])
    residuals = nl.to_tensorflow(lambda x, y: x @ weight - y)
    signature = [tf.TensorSpec((rows, 3), tf.float64), tf.TensorSpec((rows,), tf.float64)]

    @tf.function(input_signature=signature, jit_compile=xla)
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(residuals(x, y) ** 2)
        weight.assign_sub(tape.gradient(loss, weight))

    expected = X[0]
    for x in (X, X[: rows or 1]):
        step(x, x[:, 0])
        expected = expected - 2 * (x @ expected - x[:, 0]) @ x
        assert_allclose(weight.numpy(), expected)


def test_xla_never_drops_a_check(tf):
    bridged = nl.to_tensorflow(lambda x, i: x[i])
    with pytest.raises(UnsupportedError, match="has a check that may fail"):
        tf.function(bridged, jit_compile=True)(tf.constant(X), tf.constant(5))
    graph = tf.function(bridged).get_concrete_function(tf.constant(X), tf.constant(5))
    with pytest.raises(tf.errors.OpError, match="PyFunc"):
        tf.function(lambda x, i: graph(x, i), jit_compile=True)(tf.constant(X), tf.constant(5))


def test_complex_gradients_follow_tensorflows_convention(tf):
    z = tf.Variable(X[0] + 1j * X[1])
    with tf.GradientTape(persistent=True) as tape:
        ours, theirs = nl.to_tensorflow(lambda z: abs(np.sin(z)))(z), tf.abs(tf.sin(z))
    assert_allclose(tape.gradient(ours, z), tape.gradient(theirs, z))
