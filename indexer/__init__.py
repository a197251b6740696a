"""Nearest neighbours, and the index generations that serving reads."""
