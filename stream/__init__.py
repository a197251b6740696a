"""Sources, decoding and pair building."""
