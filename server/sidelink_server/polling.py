"""Exchanging messages on Flower's own Grid, whose `send_and_receive` looks for replies only every three seconds."""

import time
from collections.abc import Iterable

from flwr.app import Message
from flwr.serverapp import Grid

INTERVAL_S = 0.1


def exchange(grid: Grid, messages: Iterable[Message]) -> list[Message]:
    waiting = set(grid.push_messages(messages))
    replies: list[Message] = []
    while waiting:
        time.sleep(INTERVAL_S)
        replies += grid.pull_messages(waiting)
        waiting -= {reply.metadata.reply_to_message_id for reply in replies}
    return replies
