"""A scenario on real machines, under Flower's SuperLink and SuperNodes. docs/deployment.md is the guide."""
