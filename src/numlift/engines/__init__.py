"""The engines that run a program: NumPy (the reference), native, JAX, PyTorch and TensorFlow."""
