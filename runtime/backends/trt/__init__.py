"""TensorRT, through pycuda."""
