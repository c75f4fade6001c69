"""Automatic differentiation, as passes from program to program.

``forward`` applies each primitive's jvp rule, and ``reverse`` transposes that. Before either runs,
``convergence`` rewrites the loops that stop on a tolerance, and ``singularities`` adds tests for
the points at which the chain rule fails.
"""
