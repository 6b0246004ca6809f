"""Each node trains on its own partition."""

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from spiral import task

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    config, node = context.run_config, context.node_config
    x, labels = task.partition(config["samples"], node["partition-id"], node["num-partitions"])
    start = message.content["arrays"].to_numpy_ndarrays()
    weights = task.descend(start, x, labels, config["local.steps"], config["local.learning-rate"])
    metrics = MetricRecord({"train_loss": task.score(weights, x, labels)[0], "num-examples": len(x)})
    return Message(RecordDict({"arrays": ArrayRecord(weights), "metrics": metrics}), reply_to=message)
