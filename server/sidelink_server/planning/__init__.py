"""Planning which samples move and who uses the edge. Plain functions on profiles."""
