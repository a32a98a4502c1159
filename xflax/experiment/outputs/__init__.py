"""Other systems' outputs: finding them, matching them to test items, and making a run folder of them."""
