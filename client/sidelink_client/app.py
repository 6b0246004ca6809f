"""The ClientApp. It holds no state: each message goes to the device that the node's configuration names."""

from pathlib import Path
from typing import cast

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from sidelink_client.service import RemoteDevice, answer
from sidelink_shared.transport import orders

app = ClientApp()


def relay(message: Message, context: Context) -> Message:
    """On one machine, the node's configuration holds the device itself; under a SuperNode, its address."""
    config, kind = context.node_config, message.metadata.message_type
    try:
        if isinstance(device := config["device"], str):
            remote = RemoteDevice(device, Path(str(config["secret-file"])), float(config["heartbeat-timeout-s"]))
            return Message(remote.answer(kind, message.content), reply_to=message)
        return Message(answer(cast(orders.Handler, device), kind, message.content), reply_to=message)
    except orders.Failure as failure:
        return Message(Error(failure.code, failure.reason), reply_to=message)


app.train()(relay)
for _kind in orders.ORDERS.keys() - {orders.Train.KIND}:
    app.query(_kind.removeprefix("query."))(relay)


@app.query("ping")
def ping(message: Message, context: Context) -> Message:
    return Message(RecordDict(), reply_to=message)
