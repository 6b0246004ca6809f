"""What the server, the clients and the launcher share: the scenario, equations, models, data and wire formats."""

import os

# Flower reads these switches when it is imported. Without them it contacts hosts that nobody asked for.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"
