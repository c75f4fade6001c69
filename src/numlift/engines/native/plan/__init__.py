"""The plan IR, which lies between a program and LLVM.

A plan records every decision about how a program runs: its fusion groups and their loop nests, its
buffers, its library calls and its threads. Nothing here imports LLVM.
"""
