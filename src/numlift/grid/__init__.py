"""Kernels in plain NumPy that read and write blocks of arrays, at each point of a grid."""

from numlift.grid.blocks import BlockSpec
from numlift.grid.kernels import call
from numlift.grid.position import num_programs, program_id

__all__ = ["BlockSpec", "call", "num_programs", "program_id"]
