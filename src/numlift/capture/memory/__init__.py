"""A model of NumPy's memory over a pure program: buffers, views of them, and their strides."""
