"""Float32 kernels for CPUs, in Numba. Each sum has a fixed order, whatever the number of threads."""
