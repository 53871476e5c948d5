"""The parts of LF-EM: how a step becomes an operator, properties, edges and words."""
