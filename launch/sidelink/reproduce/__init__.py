"""The two papers' experiments, with their stated numbers beside ours."""
