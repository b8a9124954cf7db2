"""Judges boxes by the danger that they would cause: hazards, and phantoms."""
