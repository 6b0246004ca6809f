"""A Flower project whose every figure can be worked out by hand. Partition p adds p + 1, and has p + 1 examples."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

client, server = ClientApp(), ServerApp()


def misbehave(context, calls):
    config = context.run_config
    if str(context.node_config["partition-id"]) in config["fault.partitions"] and calls == config["fault.round"]:
        if config["fault.kind"] == "die":
            os._exit(1)
        if config["fault.kind"] == "stick":
            threading.Event().wait()
        raise ValueError("no such column")


@client.train()
def train(message, context):
    state = context.state.setdefault("own", ConfigRecord({"calls": 0}))
    state["calls"] += 1
    misbehave(context, state["calls"])
    until = time.process_time() + context.run_config["work.cpu-s"]
    while time.process_time() < until:
        pass
    share = context.node_config["partition-id"] + 1
    metrics = {"num-examples": share, "train_loss": 1 / share, "calls": state["calls"], "draw": np.random.rand()}  # noqa: NPY002
    metrics["partitions"] = context.node_config["num-partitions"]
    arrays = ArrayRecord([array + share for array in message.content["arrays"].to_numpy_ndarrays()])
    return Message(RecordDict({"arrays": arrays, "metrics": MetricRecord(metrics)}), reply_to=message)


@client.evaluate()
def evaluate(message, context):
    share = context.node_config["partition-id"] + 1
    metrics = {"num-examples": share, "eval_acc": share / 10, "top5_acc_ema": 1.0, "eval_loss": float(share)}
    return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)


def order(arrays, node, group=None, kind="train"):
    return Message(RecordDict({"arrays": arrays}), node, kind, group_id=group)


def strategy(grid, arrays, config):
    FedAvg().start(grid, arrays, config["rounds"], timeout=config["timeout"])


def greedy(grid, arrays, config):
    FedAvg(min_available_nodes=5).start(grid, arrays)


def cyclic(grid, arrays, config):
    for round_ in range(1, config["rounds"] + 1):
        for node in grid.get_node_ids():
            (reply,) = grid.send_and_receive([order(arrays, node, str(round_))])
            arrays = reply.content["arrays"]
    grid.send_and_receive([order(arrays, node, kind="evaluate") for node in grid.get_node_ids()])


def polling(grid, arrays, config):
    for _ in range(config["rounds"]):
        waiting = {key for node in grid.get_node_ids() for key in grid.push_messages([order(arrays, node)])}
        draws = []
        while waiting:
            time.sleep(0.001)
            for reply in grid.pull_messages(message_ids=waiting):
                waiting.remove(reply.metadata.reply_to_message_id)
                draws.append(reply.content["metrics"]["draw"])
                print("answered", reply.content["metrics"]["num-examples"])
        assert len(set(draws)) == len(draws)


def asynchronous(grid, arrays, config):
    grid.push_messages([order(arrays, node) for node in grid.get_node_ids()])
    for _ in range(config["rounds"]):
        while not (replies := grid.pull_messages()):
            time.sleep(0.001)
        grid.push_messages([order(arrays, reply.metadata.src_node_id) for reply in replies])


def crash(grid, arrays, config):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
    raise KeyError(f"child {child.pid} in {Path.cwd().name}")


@server.main()
def main(grid, context):
    config = context.run_config
    globals()[config["loop"]](grid, ArrayRecord([np.zeros(config["work.weights"])]), config)
