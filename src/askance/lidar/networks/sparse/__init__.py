"""Sparse 3D convolution: submanifold, strided and inverse, with gradients, on CPUs and GPUs.

Every kind is one operation, `out[i] = sum over taps k of features[table[k, i]] @ weights[k]`, and differs
only in its table.
"""
