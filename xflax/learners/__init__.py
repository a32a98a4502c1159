"""Models as a run sees them: what to load, train, predict with and save."""
