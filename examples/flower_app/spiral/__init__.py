"""A two-layer NumPy network learns three interleaved spirals."""
