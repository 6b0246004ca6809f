"""The Flower client: a device, its shard, its peer service and its link to the edge."""

import sidelink_shared  # noqa: F401  (turns off Flower's telemetry before anything imports Flower)
