"""Batched prediction, beam search and nearest neighbours."""
