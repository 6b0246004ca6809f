"""What crosses between processes, and who may send it."""
