"""Gates that an audit must pass before a release: requirements on its figures, and a baseline."""
