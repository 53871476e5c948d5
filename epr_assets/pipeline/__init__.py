"""Fingerprinting, storing, planning and cleaning, written once for all steps."""
