"""Builds a benchmark's function from the transforms that numlift and JAX both offer."""


def transformed(library, np, benchmark, function):
    """What the benchmark asks of ``function``, before ``jit``."""
    if not benchmark.by_row:
        return library.value_and_grad(function) if benchmark.order else function

    def total(params, rows, draws):
        return np.sum(library.vmap(function, in_axes=(None, 0, 0))(params, rows, draws))

    def second_order(params, rows, draws):
        by_row = library.vmap(library.value_and_grad(function), in_axes=(None, 0, 0))
        values, scores = by_row(params, rows, draws)
        hessian = library.hessian(total)(params, rows, draws)
        return np.sum(values), np.sum(scores, axis=0), hessian, scores.T @ scores

    return second_order if benchmark.order == 2 else library.value_and_grad(total)
