"""The metrics of BREAK, which compare question decompositions (QDMR): EM, LF-EM and NEM."""
