"""The parts of the public interface that join transforms to engines."""
