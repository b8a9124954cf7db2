"""Auditing: run a detector on clean and attacked scenes, judge each object, and sum up with intervals."""
