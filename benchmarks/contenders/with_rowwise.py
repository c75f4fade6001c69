"""The source as written, under ``rowwise``."""

import numpy as np

import numlift as nl


def prepare(benchmark, arguments):
    model, second_order = nl.rowwise(benchmark.make(np)), benchmark.order == 2

    def call():
        total = model.total(*arguments, order=benchmark.order, bhhh=second_order)
        return total.value, total.gradient, *([total.hessian, total.bhhh] if second_order else [])

    return call
