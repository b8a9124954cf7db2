"""The 2D backbone over the bird's-eye map: its PyTorch layers, and a faster equivalent for CPUs."""
