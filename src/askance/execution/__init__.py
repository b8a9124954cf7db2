"""Running work over frames: run options, workers, the cache, seeds, progress and provenance."""
