"""Artifacts are stored here, in folders that are named by their fingerprints."""
