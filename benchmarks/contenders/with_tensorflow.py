"""``tf.function`` with XLA on the source as written, in TensorFlow's imitation of NumPy."""

from types import SimpleNamespace

import optree
import tensorflow as tf

from benchmarks import workloads

tnp = tf.experimental.numpy
tnp.experimental_enable_numpy_behavior()
NAMESPACE = SimpleNamespace(**vars(tnp), degrees=tnp.rad2deg, radians=tnp.deg2rad)


def compiled(benchmark):
    is_loop = benchmark.make is workloads.make_garch
    function = _garch_by_scan if is_loop else benchmark.make(NAMESPACE)

    def total(params, *others):
        if not benchmark.by_row:
            return function(params, *others)
        return tf.reduce_sum(tf.vectorized_map(lambda row: function(params, *row), others))

    def value_and_gradient(params, *others):
        with tf.GradientTape() as tape:
            tape.watch(params)
            value = total(params, *others)
        return value, tape.gradient(value, params)

    return tf.function(
        value_and_gradient if benchmark.order else total, autograph=False, jit_compile=True
    )


def prepare(benchmark, arguments):
    function, tensors = compiled(benchmark), optree.tree_map(tf.constant, arguments)
    return lambda: function(*tensors)


def _garch_by_scan(params, returns):
    mean, omega, alpha, beta = tf.unstack(params)
    squares = (returns - mean) ** 2
    first, news = tf.reduce_mean(squares), omega + alpha * squares[:-1]
    later = tf.scan(lambda variance, news: news + beta * variance, news, first)
    variance = tf.concat([first[None], later], 0)
    return -0.5 * tf.reduce_sum(tf.math.log(2 * tnp.pi * variance) + squares / variance)
