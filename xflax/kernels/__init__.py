"""Pallas kernels. Pallas is slow to import, so import these only where one is used."""
