"""The ClientApp. It holds no state: each message goes to the device that the node's configuration names."""

from pathlib import Path
from typing import cast

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from sidelink_client.service import DeviceFailure, Handler, RemoteDevice
from sidelink_shared.errors import InputError
from sidelink_shared.transport import orders

app = ClientApp()


def _device(context: Context) -> Handler:
    """On one machine, the node's configuration holds the device itself; under a SuperNode, its address."""
    config = context.node_config
    if isinstance(device := config["device"], str):
        return RemoteDevice(device, Path(str(config["secret-file"])), float(config["heartbeat-timeout-s"]))
    return cast(Handler, device)


@app.query("introduce")
@app.query("survey")
@app.query("dial")
@app.query("lend")
@app.query("assign")
@app.train()
def relay(message: Message, context: Context) -> Message:
    try:
        return Message(_device(context).handle(message.metadata.message_type, message.content), reply_to=message)
    except InputError as error:
        return Message(Error(orders.BAD_INPUT, str(error)), reply_to=message)
    except DeviceFailure as failure:
        return Message(Error(failure.code, str(failure)), reply_to=message)


@app.query("ping")
def ping(message: Message, context: Context) -> Message:
    return Message(RecordDict(), reply_to=message)
