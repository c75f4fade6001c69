"""The implementation of ``numlift.numpy``: NumPy's functions, run eagerly on a framework.

``namespace`` wraps each function. ``calls`` runs one call, as a program from ``captures`` or else
through ``numpy_fallback``. ``memory`` and ``arrays`` give the results NumPy's views and methods.
"""
