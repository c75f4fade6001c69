"""The native engine: programs become fused, vectorised, threaded machine code."""
