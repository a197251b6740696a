"""From a source's names and values to event columns."""
