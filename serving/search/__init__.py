"""Answering queries by two-layer retrieval."""
