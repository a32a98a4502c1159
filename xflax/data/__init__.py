"""Finding and fetching data, and turning token sequences into packed batches."""
