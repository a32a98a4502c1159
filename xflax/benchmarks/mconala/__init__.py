"""MCoNaLa and CoNaLa: Python from intents in four languages."""

__all__: list[str] = []
