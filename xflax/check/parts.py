"""The names of the checks, in the table's order."""

GENERATORS = ("bart", "tae", "tranx")
FAMILIES = ("classify", "tag", "span", "masked", "cloze", "retrieve", *GENERATORS)
PRECISIONS = ("float32", "bfloat16")
# These are computed by a worker; the others read what `xflax run` leaves.
COMPUTED = (*FAMILIES, "attention", "causal", "fused")
PARTS = (*COMPUTED, "learning", "seed", "resume", "speed")
