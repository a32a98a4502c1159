"""TranX (Yin and Neubig, 2018), which writes code by applying the rules of a grammar."""
