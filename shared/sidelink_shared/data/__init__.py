"""Data sets, their split among devices, and the tables that users write."""
