"""Numba's set-up, SIMD vectors and float32 convolutions. Sums have a fixed order on any number of threads."""
