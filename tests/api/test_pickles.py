"""Programs and transformed functions in a process that has neither their source nor globals."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import numlift as nl

SCRIPT = """
import dataclasses, functools, pathlib, pickle, sys
import cloudpickle, numpy as np, numlift as nl

SCALE = 3.0

def filled(x):
    out = np.zeros(len(x))  # Only rewritten source can do this.
    for i in range(len(x)):
        out[i] = SCALE * x[i] ** 2
    return out

@nl.jit
def decorated(x):
    return filled(x).sum()

@dataclasses.dataclass
class Model:
    shift: float

    @nl.jit
    def loss(self, x):
        return np.asarray(filled(x)).sum() + self.shift

def pick(x, i):
    return x[x > 0].sum() * x[i]

assert pickle.loads(pickle.dumps(decorated)) is decorated
program = nl.trace(pick)(nl.core.ArrayType((nl.core.dim("n"),), float), 0)
functions = decorated, nl.jit(nl.grad(lambda x: decorated(x))), Model(1.0).loss
pathlib.Path(sys.argv[1]).write_bytes(cloudpickle.dumps((*functions, pickle.dumps(program))))
"""

LOADER = """
import pathlib, pickle, sys
import numpy as np, numlift as nl

decorated, gradient, loss, program = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
x, pick = np.array([1.0, -2.0]), nl.jit(nl.core.as_function(pickle.loads(program)))
print(decorated(x), *gradient(x), loss(x), pick(x, 1), pick(np.arange(4.0), 2))
try:
    pick(x, 2)
except IndexError as error:
    print(*error.__notes__)
"""


def test_a_script_s_functions_and_programs_work_in_a_fresh_process(tmp_path):
    pytest.importorskip("cloudpickle")
    script, pickled = tmp_path / "script.py", tmp_path / "pickled"
    script.write_text(SCRIPT)
    subprocess.run([sys.executable, script, pickled], check=True)
    script.unlink()
    command = [sys.executable, "-c", LOADER, pickled]
    numbers, note = subprocess.check_output(command, text=True).splitlines()
    assert numbers == "15.0 6.0 -12.0 16.0 -2.0 12.0"
    assert note.endswith("in pick:  return x[x > 0].sum() * x[i]")


def many_primitives(x):
    total = nl.stop_gradient(x[0]) * scipy.special.digamma(x).sum()
    while total < 100:
        total = total + np.linalg.pinv(np.outer(x, x) + np.eye(3)).trace()
    return total + np.sort(x)[1] + abs(np.fft.fft(x)).sum() + np.unique(x).prod()


def test_an_unpickled_program_is_made_of_the_same_primitives():
    x = np.array([2.0, 3.0, 5.0])
    program = nl.trace(many_primitives)(x)
    copy = pickle.loads(pickle.dumps(program))
    nl.core.check(copy)
    assert [each.primitive for each in copy.walk()] == [each.primitive for each in program.walk()]
    assert copy.text(sources=True) == program.text(sources=True)
    assert_allclose(nl.grad(nl.core.as_function(copy))(x), nl.grad(many_primitives)(x), 1e-12)
