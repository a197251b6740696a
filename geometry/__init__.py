"""κ-stereographic maths, and the search encoder that training and serving share."""
