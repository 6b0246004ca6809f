"""Running the installed ClientApp for a SuperNode, in place of Flower's SuperExec.

SuperExec would start a process for each message and run the server's code in it, with access to the device's files.
"""

import time
import traceback
from pathlib import Path
from typing import NoReturn

from flwr.app import Context, Error, Message

from sidelink_client.app import app
from sidelink_shared.errors import explain
from sidelink_shared.transport import flower, flower_daemons

_LOOK_AGAIN_S = 0.1


def relay(supernode_port: int, secret_file: Path) -> NoReturn:
    supernode = flower_daemons.SuperNode(f"127.0.0.1:{supernode_port}", secret_file.read_bytes())
    while True:
        if not supernode.answer_next(_answer):
            time.sleep(_LOOK_AGAIN_S)


def _answer(message: Message, context: Context) -> Message:
    try:
        return app(message, context)
    except Exception as error:
        traceback.print_exc()
        return Message(Error(flower.APP_FAILED, explain(error)), reply_to=message)
