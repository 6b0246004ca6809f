"""The ClientApp. It holds no state: each message goes to the device that the node's configuration names."""

from typing import Protocol, cast

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from sidelink_shared.errors import InputError
from sidelink_shared.wire import orders

app = ClientApp()


class Handler(Protocol):
    def handle(self, kind: str, content: RecordDict) -> RecordDict: ...


def _device(context: Context) -> Handler:
    """On one machine, the node's configuration holds the device itself."""
    return cast(Handler, context.node_config["device"])


@app.query("introduce")
@app.query("survey")
@app.query("lend")
@app.query("assign")
@app.train()
def relay(message: Message, context: Context) -> Message:
    try:
        return Message(_device(context).handle(message.metadata.message_type, message.content), reply_to=message)
    except InputError as error:
        return Message(Error(orders.BAD_INPUT, str(error)), reply_to=message)
