"""The peer of against_flower.py: stock Flower on its fastest path, with a plain NumPy client.

    python benchmarks/stock_flower.py FOLDER ROUNDS STEPS [--our-gradient]

FOLDER holds shard-<n>.npz and test.npz. The server starts its clients, and writes FOLDER/result.npz.
"""

import logging
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

os.environ |= {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "no_grpc_proxy": "127.0.0.1",
}

import flwr
import numpy as np

LEARNING_RATE, L2 = 0.01, 0.01


def load(path):
    with np.load(path) as file:
        return file["x"].reshape(len(file["y"]), -1) / np.float32(255), file["y"] % 2


class Client(flwr.client.NumPyClient):
    def __init__(self, path, steps, our_gradient):
        x, odd = load(path)
        self.samples, self.steps = len(x), steps
        if our_gradient:
            from sidelink_shared.learning.models.ssvm import SSVM

            model = SSVM(x.shape[1:], 2, L2)
            batch = model.prepare(x, odd)
            self.gradient = lambda weights: model.gradient(weights, batch)[0]
        else:
            y = np.float32(1 - 2 * odd)
            self.gradient = lambda weights: -(np.maximum(0, 1 - y * (x @ weights)) * y) @ x

    def fit(self, parameters, config):
        (weights,) = parameters
        for _ in range(self.steps):
            weights = weights - LEARNING_RATE * (L2 * weights + self.gradient(weights) / self.samples)
        return [weights], self.samples, {}


class Timed(flwr.server.strategy.FedAvg):
    def configure_fit(self, server_round, parameters, client_manager):
        client_manager.wait_for(self.min_fit_clients)
        self.starts.append(time.monotonic())
        return super().configure_fit(server_round, parameters, client_manager)


def serve(folder, rounds):
    shards = sorted(folder.glob("shard-*.npz"))
    x, odd = load(folder / "test.npz")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    clients = [subprocess.Popen([sys.executable, *sys.argv, "--client", address, path]) for path in shards]

    def score(server_round, parameters, config):
        outputs = x @ parameters[0]
        loss = np.mean(np.maximum(0, 1 - (1 - 2 * odd) * outputs) ** 2) / 2
        return float(loss), {"accuracy": float(np.mean((outputs < 0) == odd))}

    strategy = Timed(
        fraction_evaluate=0,
        min_fit_clients=len(shards),
        min_available_clients=len(shards),
        initial_parameters=flwr.common.ndarrays_to_parameters([np.zeros(x.shape[1], np.float32)]),
        evaluate_fn=score,
    )
    strategy.starts = []
    server = flwr.server.Server(client_manager=flwr.server.SimpleClientManager(), strategy=strategy)
    server.set_max_workers(len(shards))
    try:
        flwr.server.start_server(server_address=address, server=server, config=flwr.server.ServerConfig(rounds))
    finally:
        for client in clients:
            client.kill()
    (weights,) = flwr.common.parameters_to_ndarrays(server.parameters)
    np.savez(folder / "result.npz", weights=weights, starts=strategy.starts)


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.ERROR)
    if "--client" in sys.argv:
        client = Client(sys.argv[-1], int(sys.argv[3]), "--our-gradient" in sys.argv)
        flwr.client.start_client(server_address=sys.argv[-2], client=client.to_client(), insecure=True)
    else:
        serve(Path(sys.argv[1]), int(sys.argv[2]))
