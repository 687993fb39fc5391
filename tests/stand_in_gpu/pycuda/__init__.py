"""A stand-in for pycuda."""
