"""MCoNaLa and CoNaLa: Python from intents in four languages."""
