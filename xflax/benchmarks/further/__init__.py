"""Multilingual benchmarks beyond XTREME: one module for each."""
