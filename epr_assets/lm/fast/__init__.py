"""The fast path of a local LM: many texts in one pass, with no padding and nothing computed twice."""
