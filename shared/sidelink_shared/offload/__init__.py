"""Placing the components of a task on the device or the edge (Meng et al. 2019)."""
