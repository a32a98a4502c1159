"""Readers of users' own files, whose columns are found by their usual names or by the Columns settings."""
