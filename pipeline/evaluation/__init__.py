"""`gyrec evaluate`: the product and its baselines on a log, and the report of how they did."""
