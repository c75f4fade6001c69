"""Each framework's way to convert, differentiate and compile, behind one interface."""

import numpy as np

import numlift as nl


class Jax:
    def __init__(self, jax):
        self.jax, self.bridge, self.array = jax, nl.to_jax, jax.numpy.asarray
        self.compiled, self.grad = jax.jit, jax.grad


class Torch:
    def __init__(self, torch):
        self.torch, self.bridge = torch, nl.to_torch

    def array(self, x):
        return self.torch.from_numpy(np.array(x))

    def compiled(self, function):
        return function

    def grad(self, function):
        return self.torch.func.grad(function)


class Tensorflow:
    def __init__(self, tf):
        self.tf, self.bridge, self.compiled = tf, nl.to_tensorflow, tf.function

    def array(self, x):
        return self.tf.constant(np.array(x))

    def grad(self, function):
        def gradient(x, *rest):
            with self.tf.GradientTape() as tape:
                tape.watch(x)
                y = function(x, *rest)
            return tape.gradient(y, x)

        return gradient


CALLERS = {"jax": Jax, "torch": Torch, "tensorflow": Tensorflow}
