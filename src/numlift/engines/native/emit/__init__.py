"""Emitters: from a plan to LLVM text."""
