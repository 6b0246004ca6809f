"""The same arithmetic as probe.py, in Flower's older style."""

import numpy as np
from flwr.client import ClientApp, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerApp, ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow


class Client(NumPyClient):
    def __init__(self, share):
        self.share = share

    def get_parameters(self, config):
        return [np.zeros((2, 3)), np.ones(2)]

    def fit(self, parameters, config):
        return [array + self.share for array in parameters], self.share, {"loss": 1 / self.share}

    def evaluate(self, parameters, config):
        return float(self.share), self.share, {"accuracy": self.share / 10}


def server_fn(context):
    strategy = FedAvg(
        min_available_clients=5 if context.run_config["loop"] == "greedy" else 2,
        evaluate_fn=lambda round_, parameters, config: (parameters[0].mean(), {}),
    )
    return ServerAppComponents(strategy=strategy, config=ServerConfig(num_rounds=context.run_config["rounds"]))


client = ClientApp(client_fn=lambda context: Client(context.node_config["partition-id"] + 1).to_client())
server = ServerApp(server_fn=server_fn)

secure_client = ClientApp(
    client_fn=lambda context: Client(context.node_config["partition-id"] + 1).to_client(), mods=[secaggplus_mod]
)
secure_server = ServerApp()


@secure_server.main()
def main(grid, context):
    strategy = FedAvg(
        fraction_evaluate=0,
        initial_parameters=ndarrays_to_parameters([np.zeros(3)]),
        evaluate_fn=lambda round_, parameters, config: (0.0, {"accuracy": parameters[0].mean() / 10}),
    )
    workflow = DefaultWorkflow(fit_workflow=SecAggPlusWorkflow(num_shares=3, reconstruction_threshold=2, max_weight=4))
    workflow(grid, LegacyContext(context, ServerConfig(num_rounds=2), strategy))
    assert "evaluate" not in vars(strategy)
