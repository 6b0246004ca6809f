"""Writing the run folder, and reading it back to resume."""
