"""One command's work, from settings to a run folder."""
