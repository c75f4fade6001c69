"""The TensorFlow engine: programs become a ``tf.function``, which XLA compiles."""

from __future__ import annotations

import functools

from numlift.engines.frameworks import decompositions
from numlift.engines.frameworks.executable import FrameworkExecutable
from numlift.engines.tensorflow.framework import TENSORFLOW
from numlift.ir import Program

FRAMEWORK = TENSORFLOW
has_code = functools.partial(decompositions.has_code, TENSORFLOW)


class TensorflowExecutable(FrameworkExecutable):
    def __init__(self, program: Program) -> None:
        super().__init__(program, TENSORFLOW)
