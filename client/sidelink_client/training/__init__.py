"""A device's part in a round."""
