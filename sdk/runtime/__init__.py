"""A pod of several processes: how many there are, and the parent that supervises them."""
