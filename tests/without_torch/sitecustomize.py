"""Starts each process that a test starts as on a user's machine, where Transformers finds no PyTorch to import."""

import sys

sys.modules.update(torch=None, accelerate=None, peft=None)
