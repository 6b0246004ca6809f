"""The round loop: membership, selection, closing a round, and aggregation."""
