"""What both sensors read with: text, settings, model specs, pickles and robot logs."""
