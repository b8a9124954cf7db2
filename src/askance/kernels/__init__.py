"""Numba's set-up, SIMD vectors and float32 convolutions. Results do not depend on the number of threads."""
