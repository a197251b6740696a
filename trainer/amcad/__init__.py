"""AMCAD: the mixed-curvature model of queries, items and ads."""
