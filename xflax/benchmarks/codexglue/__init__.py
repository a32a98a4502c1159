"""CodeXGLUE's cloze tests, and the training of language adapters for them."""
