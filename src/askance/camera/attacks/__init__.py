"""The attacks by name, and the harness that runs, caches and judges them."""
