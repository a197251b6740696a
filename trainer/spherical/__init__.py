"""The spherical model: unit vectors, in-batch negatives, learned as the events come."""
