"""The systems that write code."""
