"""Measuring rankers against the later part of a log."""
