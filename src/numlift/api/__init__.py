"""The public interface that joins capture and transforms to engines. Start at ``jit``."""
