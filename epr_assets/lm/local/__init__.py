"""The fast path of a local LM reads many texts in one pass, with no padding and nothing computed twice."""
