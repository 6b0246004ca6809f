"""Flower messages on our own streams. Only the modules named flower* in this package use private names of flwr."""

import time
from collections.abc import Iterable, Iterator

from flwr.app import DEFAULT_TTL, Error, Message, Metadata
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode, SType
from flwr.supercore.run import Run as Run
from flwr.supercore.task_identity import TaskIdentity

from sidelink_shared.transport.flower_records import decode, encode
from sidelink_shared.transport.grid_pb2 import Envelope, Failure, Frame

RUN_ID = 1
SERVER_NODE_ID = SUPERLINK_NODE_ID
FIRST_NODE_ID = SUPERLINK_NODE_ID + 1
NODE_UNAVAILABLE = ErrorCode.NODE_UNAVAILABLE
APP_FAILED = ErrorCode.CLIENT_APP_RAISED_EXCEPTION
MESSAGE_EXPIRED = ErrorCode.MESSAGE_UNAVAILABLE
NUMPY_ARRAY = SType.NUMPY
_FRAME_BYTES = 1 << 18


def take_identity(node_id: int = SUPERLINK_NODE_ID) -> None:
    """Flower builds no Message in a process that has no identity."""
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = RUN_ID, node_id, RUN_ID


def ensure_identity() -> None:
    """A ServerApp under a SuperLink has one already."""
    try:
        _ = TaskIdentity.run_id
    except RuntimeError:
        take_identity()


def seal(number: int, message: Message, content: bytes) -> Envelope:
    """The envelope for an outgoing message, which takes `number` as its id."""
    metadata = message.metadata
    metadata.__dict__["_message_id"] = str(number)
    kind, group = metadata.message_type, metadata.group_id
    return Envelope(id=number, node=metadata.dst_node_id, type=kind, group=group, content=content)


def seal_reply(request: Envelope, reply: Message) -> Envelope:
    if reply.has_error():
        return failed(request, reply.error.code, reply.error.reason or "")
    return Envelope(
        id=request.id, node=request.node, type=request.type, group=request.group, content=encode(reply.content)
    )


def failed(request: Envelope, code: int, reason: str) -> Envelope:
    failure = Failure(code=code, reason=reason)
    return Envelope(id=request.id, node=request.node, type=request.type, group=request.group, failure=failure)


def frames(envelopes: Iterable[Envelope]) -> Iterator[Frame]:
    """Small envelopes for one stream travel together."""
    frame, size = Frame(), 0
    for envelope in envelopes:
        frame.envelopes.append(envelope)
        if (size := size + envelope.ByteSize()) >= _FRAME_BYTES:
            yield frame
            frame, size = Frame(), 0
    if size:
        yield frame


def open_request(envelope: Envelope) -> Message:
    return _open(envelope, str(envelope.id), SUPERLINK_NODE_ID, envelope.node, "")


def open_reply(envelope: Envelope) -> Message:
    return _open(envelope, f"re-{envelope.id}", envelope.node, SUPERLINK_NODE_ID, str(envelope.id))


def _open(envelope: Envelope, message_id: str, source: int, target: int, reply_to: str) -> Message:
    metadata = Metadata(
        RUN_ID, message_id, source, target, reply_to, envelope.group, time.time(), DEFAULT_TTL, envelope.type
    )
    metadata.delivered_at = ""
    if envelope.HasField("failure"):
        return Message(metadata=metadata, error=Error(envelope.failure.code, envelope.failure.reason))  # type: ignore[call-overload]
    return Message(metadata=metadata, content=decode(envelope.content))  # type: ignore[call-overload]
