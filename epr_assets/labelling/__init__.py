"""Candidate sets, their scores, and the positives and negatives drawn from them."""
