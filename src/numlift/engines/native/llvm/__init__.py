"""Writing LLVM IR, and turning it into loaded machine code."""
