"""BREAK's metrics, EM, LF-EM and NEM, which compare two decompositions (QDMR) of a question."""
