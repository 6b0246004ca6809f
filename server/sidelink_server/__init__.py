"""The Flower server: the coordinator and its planner, the round loop, and the edge service."""

import sidelink_shared  # noqa: F401  (turns off Flower's telemetry before anything imports Flower)
