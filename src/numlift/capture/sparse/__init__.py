"""SciPy's sparse matrices in captured code: real instances, whose arrays are tracers.

Products and scalings take the index arrays as they come, at run time. For any other operation, real
SciPy works out the result's class and *pattern* during capture, on *templates* whose values are
ones or serial numbers. The program then only moves and combines the data, behind guards on the
operands' patterns. Start at ``calls``. No module here loads until captured code uses such a matrix.
"""
