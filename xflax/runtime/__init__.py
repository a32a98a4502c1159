"""Devices and hosts: the mesh, the job that joins them, and what ends it."""
