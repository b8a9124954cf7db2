"""Running work over frames: caching, whole outputs, progress, seeds and provenance."""
