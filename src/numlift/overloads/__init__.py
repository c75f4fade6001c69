"""Overloads of SciPy: plain NumPy that capture follows in place of SciPy's own code.

Each module has the name of one of SciPy's submodules, and is imported when captured code first
calls into that submodule. Those whose names start with an underscore hold what several share.
"""
