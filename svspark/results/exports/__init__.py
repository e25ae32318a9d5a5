"""A scan's results as other programs read them."""
