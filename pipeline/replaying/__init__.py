"""Rebuilding a store from history, to take the place of the live one."""
