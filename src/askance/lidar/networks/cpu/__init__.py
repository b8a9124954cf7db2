"""The 2D backbone and head on a CPU, without the work that cannot change the answer."""
