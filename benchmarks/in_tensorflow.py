"""``tf.function`` with XLA on the source as written, in TensorFlow's imitation of NumPy."""

from types import SimpleNamespace

import tensorflow as tf

tnp = tf.experimental.numpy
tnp.experimental_enable_numpy_behavior()
NAMESPACE = SimpleNamespace(**vars(tnp), degrees=tnp.rad2deg, radians=tnp.deg2rad)


def compiled(benchmark, function):
    def total(params, *others):
        if not benchmark.by_row:
            return function(params, *others)
        parts = tf.unstack(params)  # A traced tensor cannot be unpacked.
        return tf.reduce_sum(tf.vectorized_map(lambda row: function(parts, *row), others))

    def value_and_gradient(params, *others):
        with tf.GradientTape() as tape:
            tape.watch(params)
            value = total(params, *others)
        return value, tape.gradient(value, params)

    return tf.function(
        value_and_gradient if benchmark.order else total, autograph=False, jit_compile=True
    )


def garch_by_loop(params, returns):
    mean, omega, alpha, beta = tf.unstack(params)
    squares, count = (returns - mean) ** 2, returns.shape[0]

    def step(t, variance):
        latest = omega + alpha * squares[t - 1] + beta * variance[t - 1]
        return t + 1, tf.tensor_scatter_nd_update(variance, [[t]], [latest])

    start = tf.pad([tf.reduce_mean(squares)], [[0, count - 1]])
    _, variance = tf.while_loop(lambda t, _: t < count, step, (1, start), maximum_iterations=count)
    return -0.5 * tf.reduce_sum(tf.math.log(2 * tnp.pi * variance) + squares / variance)


def garch_by_scan(params, returns):
    mean, omega, alpha, beta = tf.unstack(params)
    squares = (returns - mean) ** 2
    first, news = tf.reduce_mean(squares), omega + alpha * squares[:-1]
    later = tf.scan(lambda variance, news: news + beta * variance, news, first)
    variance = tf.concat([first[None], later], 0)
    return -0.5 * tf.reduce_sum(tf.math.log(2 * tnp.pi * variance) + squares / variance)
