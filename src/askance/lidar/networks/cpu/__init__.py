"""Float32 kernels for CPUs, in Numba. Each output is summed in a fixed order, whatever the number of threads."""
