"""ServerApps with loops of their own. Each prints what it saw as JSON, after the word SAW."""

import importlib
import json
import logging
import multiprocessing
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.logger import log
from flwr.serverapp import ServerApp

client, server = ClientApp(), ServerApp()
workers = []


def burn(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass


@client.train()
@client.query()
def answer(message, context):
    log(logging.INFO, "a line at INFO")
    wish, figures = message.content["wish"], {"ttl": message.metadata.ttl}
    if context.node_config["partition-id"] == 0:
        time.sleep(wish.get("sleep", 0))
        if "worker" in wish:
            workers[:] = workers or [multiprocessing.get_context("fork").Pool(1)]
            workers[0].apply(burn, [wish["worker"]])
    figures["draws"] = [random.random(), np.random.random()]  # noqa: NPY002
    if "torch" in wish:
        figures["draws"].append(torch_draw())
    return Message(RecordDict({"arrays": message.content["arrays"], "m": MetricRecord(figures)}), reply_to=message)


def torch_draw():
    return importlib.import_module("TORCH".lower()).rand(1).item()


def orders(nodes, group, kind="train", ttl=None, weights=10, **wish):
    content = {"wish": ConfigRecord(wish), "arrays": ArrayRecord([np.zeros(weights, "f4")])}
    return [Message(RecordDict(content), node, kind, group_id=str(group), ttl=ttl) for node in nodes]


def pull(grid, ids, count):
    replies = []
    while len(replies) < count:
        replies += grid.pull_messages(ids)
    return replies


def first_two(grid, nodes, context):
    for round_ in (1, 2, 3):
        pull(grid, grid.push_messages(orders(nodes, round_, weights=25_000)), 2)


def stale(grid, nodes, context):
    pull(grid, ids := grid.push_messages(orders(nodes, 1, weights=25_000)), 1)
    pull(grid, ids + grid.push_messages(orders(nodes, 2)), 7)


def waits(grid, nodes, context):
    expired = [*grid.send_and_receive(orders(nodes, 4, ttl=1e-4))]
    expired += pull(grid, grid.push_messages(orders(nodes, 5, ttl=1e-4)), 4)
    return {
        "expired": [reply.error.code for reply in expired],
        "in time": len(grid.send_and_receive(orders(nodes, 6, sleep=1000), timeout=0.5)),
        "ttl": [reply.content["m"]["ttl"] for reply in grid.send_and_receive(orders(nodes, 7, ttl=9.0, sleep=0.25))],
        "workers": [len(grid.send_and_receive(orders(nodes, round_, worker=0.2))) for round_ in (8, 9)],
    }


def draws(grid, nodes, context):
    replies = [reply for round_ in (1, 2) for reply in grid.send_and_receive(orders(nodes[:2], round_, torch=True))]
    return [random.random(), torch_draw(), *(draw for reply in replies for draw in reply.content["m"]["draws"])]


def from_zero(grid, nodes, context):
    for round_ in range(3):
        grid.send_and_receive(orders(nodes, round_, "query"))
        context.state["scores"] = MetricRecord({"accuracy": min(round_, 1) / 2})
    grid.send_and_receive(orders(nodes, 3, "query"))


def pooled(grid, nodes, context):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda message: grid.send_and_receive([message]), orders(nodes[1:], 1)))
    pull(grid, [key for message in orders(nodes[1:], 2) for key in grid.push_messages([message])], 3)


def comings_and_goings(grid, nodes, context):
    everyone = [nodes[0] + n for n in range(4)]
    replies = grid.send_and_receive(orders(everyone, 1, weights=250_000))
    while len(grid.get_node_ids()) < 4:
        time.sleep(0.01)
    grid.send_and_receive(orders(everyone, 2))
    return [len(nodes), [reply.error.code if reply.has_error() else None for reply in replies]]


def cohorts(grid, nodes, context):
    """Sends the native run's cohorts a model of the native run's size."""
    for round_, places in enumerate(json.loads(context.run_config["cohorts"]), 1):
        grid.send_and_receive(orders([nodes[place] for place in places], round_, weights=250_000))


@server.main()
def main(grid, context):
    print("SAW", json.dumps(globals()[context.run_config["loop"]](grid, grid.get_node_ids(), context)))
