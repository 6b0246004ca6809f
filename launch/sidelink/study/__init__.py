"""Many runs as one table: methods side by side, or a grid of settings. See docs/studies.md."""
