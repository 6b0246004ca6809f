"""A message to a user's ClientApp as an order, and its reply as the answer. Each has one array: the encoded content."""

import numpy as np
from flwr.app import Message, RecordDict
from numpy.typing import NDArray
from pydantic import NonNegativeFloat

from sidelink_shared.transport import flower, flower_records
from sidelink_shared.transport.orders import Body, Order


class Reply(Body):
    cpu_s: NonNegativeFloat
    slept_s: NonNegativeFloat
    error: tuple[int, str] | None = None  # the code and the reason, if the app answered with an error


class Deliver(Order):
    KIND, ANSWER = "query.deliver", Reply

    id: int
    type: str
    group: str
    ttl_s: float
    limit_s: NonNegativeFloat  # after this much modelled time, the server wants no reply
    number: int  # of messages that the device was sent before

    def message(self, node: int, content: RecordDict = flower.NO_CONTENT) -> Message:
        return flower.request(self.id, node, self.type, self.group, self.ttl_s, content)


def packed(content: RecordDict) -> dict[str, NDArray[np.uint8]]:
    return {"content": np.frombuffer(flower_records.encode(content), np.uint8)}


def unpacked(body: Body) -> RecordDict:
    return flower_records.decode(body.arrays["content"].tobytes())
