"""What the JAX, PyTorch and TensorFlow engines share. Nothing here imports a framework."""
