"""From text to points in mixed-curvature space: the part of AMCAD that training and serving share."""
