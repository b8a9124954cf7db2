"""Attacks on 2D detectors, and a monitor that notices them."""
