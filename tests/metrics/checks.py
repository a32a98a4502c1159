import math

import numpy as np
import pytest


def assert_same(found, expected, tolerance=1e-5):
    """Nested results, key for key. None in `expected` stands for NaN."""
    if isinstance(expected, dict):
        assert set(found) == set(expected)
        for key in expected:
            assert_same(found[key], expected[key], tolerance)
    elif isinstance(expected, list | tuple | np.ndarray):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(expected, str):
        assert found == expected
    else:
        assert found == pytest.approx(math.nan if expected is None else expected, rel=tolerance, abs=1e-9, nan_ok=True)


def needs_wordnet():
    import nltk
    from nltk.corpus import wordnet

    try:
        wordnet.ensure_loaded()
        nltk.word_tokenize("Loaded.")
    except LookupError:
        pytest.skip("needs NLTK's data: python -m nltk.downloader wordnet omw-1.4 punkt_tab")
