"""Proves an installation on the devices that are present, with models and data that it makes itself."""
