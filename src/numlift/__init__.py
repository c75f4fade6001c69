"""jit, grad, hessian and vmap for plain NumPy code."""
