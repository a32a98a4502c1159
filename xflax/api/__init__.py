"""The functions behind the names that `xflax` exports. Import them from there."""
