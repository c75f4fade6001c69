"""Times the kernels of NPBench (github.com/spcl/npbench), read from a checkout of it."""
