"""Many runs as one table: the offloading methods side by side, or a grid of settings. See docs/studies.md."""
