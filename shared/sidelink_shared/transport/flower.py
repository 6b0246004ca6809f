"""Flower messages on our own streams. Only the modules named flower* in this package use private names of flwr."""

from collections.abc import Iterable, Iterator

from flwr.app import DEFAULT_TTL, Error, Message, RecordDict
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
MESSAGE_EXPIRED = 3  # Flower has no code for it, and leaves this one free
NUMPY_ARRAY = SType.NUMPY
_FRAME_BYTES = 1 << 18
NO_CONTENT = RecordDict()  # for a message that only a reply's metadata is made from


def take_identity(node_id: int = SUPERLINK_NODE_ID) -> None:
    """Flower builds no Message in a process that has no identity."""
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = RUN_ID, node_id, RUN_ID


def ensure_identity() -> None:
    """A ServerApp under a SuperLink has one already."""
    try:
        _ = TaskIdentity.run_id
    except RuntimeError:
        take_identity()


def set_id(message: Message, message_id: str) -> None:
    """Flower leaves that to its SuperLink, and has no public way to do it."""
    message.metadata.__dict__["_message_id"] = message_id


def request(number: int, node: int, kind: str, group: str, ttl_s: float, content: RecordDict) -> Message:
    """A message from the server, in whichever process this is."""
    message = Message(content, node, kind, ttl=ttl_s, group_id=group)
    set_id(message, str(number))
    message.metadata.__dict__["_src_node_id"] = SUPERLINK_NODE_ID
    return message


def reply_to(message: Message, body: RecordDict | Error) -> Message:
    reply = Message(body, reply_to=message)
    set_id(reply, f"re-{message.metadata.message_id}")
    return reply


def seal(number: int, message: Message, content: bytes) -> Envelope:
    """The envelope for an outgoing message, which takes `number` as its id."""
    metadata = message.metadata
    set_id(message, str(number))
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
    return _request(envelope, decode(envelope.content))


def open_reply(envelope: Envelope) -> Message:
    failure = envelope.failure
    body = Error(failure.code, failure.reason) if envelope.HasField("failure") else decode(envelope.content)
    return reply_to(_request(envelope, NO_CONTENT), body)


def _request(envelope: Envelope, content: RecordDict) -> Message:
    return request(envelope.id, envelope.node, envelope.type, envelope.group, DEFAULT_TTL, content)
