"""The score of an item for a user. The trainer learns its weights, and the indexer and serving apply it."""
