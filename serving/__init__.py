"""Retrieval, and its HTTP face."""
