"""An encoder with a head, and one objective for each family that it serves."""
