"""From programs and schedules to LLVM IR."""
