"""The search model's indices, by mixed-curvature nearest neighbours."""
