"""ODEX: intents in four languages, scored by running the code."""
