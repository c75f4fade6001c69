"""One module for each way of running the benchmarks.

Each has ``prepare(benchmark, arguments)``, which does whatever is not timed, such as moving data to
a device, and returns a function of no arguments. That function returns the value alone, or a
tuple of it with the gradient, the Hessian and the BHHH matrix, as the benchmark's order asks.

An optional ``start_up()`` compiles something trivial, so that a first call does not count the
library's own loading.
"""
