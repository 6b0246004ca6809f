"""A Flower Grid on one gRPC stream for each client process. It never polls, so it can time a short round."""

import asyncio
import itertools
import threading
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import grpc
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from sidelink_shared.config.scenario import Runtime
from sidelink_shared.transport import flower, flower_records, rpc
from sidelink_shared.transport.access import Access
from sidelink_shared.transport.grid_pb2 import DESCRIPTOR, Envelope, Frame


@dataclass
class _Batch:
    """Messages that were pushed together."""

    unanswered: int
    done: threading.Event = field(default_factory=threading.Event)


@dataclass(eq=False)
class _Stream:
    outbox: asyncio.Queue[Frame] = field(default_factory=asyncio.Queue)
    waiting: dict[int, tuple[Envelope, _Batch]] = field(default_factory=dict)


class LocalGrid(Grid):
    """What any Grid of a run on this machine has, apart from its nodes and messages."""

    def __init__(self) -> None:
        flower.take_identity()
        self._run = flower.Run.create_empty(flower.RUN_ID)

    def set_run(self, run: flower.Run) -> None:
        self._run = run

    @property
    def run(self) -> flower.Run:
        return self._run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, group_id=group_id, ttl=ttl)

    def pull_messages(
        self, reply_to_message_ids: Iterable[str] | None = None, *, message_ids: Iterable[str] | None = None
    ) -> list[Message]:
        if reply_to_message_ids is not None and message_ids is not None:
            raise TypeError("give reply_to_message_ids or message_ids, not both")
        return self._pull(reply_to_message_ids if message_ids is None else message_ids)

    @abstractmethod
    def _pull(self, ids: Iterable[str] | None) -> list[Message]:
        """The replies that have come to these messages, or to any if None."""


class StreamGrid(LocalGrid):
    """Streams live on an event loop in one background thread. A node that is lost answers at once, with an error."""

    def __init__(self, runtime: Runtime, access: Access) -> None:
        super().__init__()
        self._access = access
        self._ids = itertools.count(1)
        self._streams: dict[int, _Stream] = {}
        self._replies: dict[str, Message] = {}
        self._arrived = threading.Event()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.address = asyncio.run_coroutine_threadsafe(self._listen(runtime), self._loop).result()

    def get_node_ids(self) -> list[int]:
        return sorted(self._streams.copy())

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        return self._push(messages)[0]

    def _pull(self, ids: Iterable[str] | None) -> list[Message]:
        keys = list(self._replies) if ids is None else ids
        return [reply for key in keys if (reply := self._replies.pop(key, None)) is not None]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """Replies come in the order of the messages. One that misses the timeout is dropped when it arrives."""
        ids, batch = self._push(messages)
        if ids and not batch.done.wait(timeout):
            asyncio.run_coroutine_threadsafe(self._abandon(batch), self._loop).result()
        return self.pull_messages(ids)

    def wait_for_replies(self, timeout_s: float) -> None:
        self._arrived.wait(timeout_s)

    def wake(self) -> None:
        """End that wait."""
        self._arrived.set()

    def take_replies(self, timeout_s: float) -> dict[str, Message]:
        """Every reply that has come, as soon as one has."""
        self._arrived.wait(timeout_s)
        self._arrived.clear()
        return {key: self._replies.pop(key) for key in list(self._replies)}

    def _push(self, messages: Iterable[Message]) -> tuple[list[str], _Batch]:
        messages = list(messages)
        encoded = {
            key: flower_records.encode(content) for key, content in {id(m.content): m.content for m in messages}.items()
        }
        envelopes = [flower.seal(next(self._ids), message, encoded[id(message.content)]) for message in messages]
        batch = _Batch(len(envelopes))
        self._loop.call_soon_threadsafe(self._post, envelopes, batch)
        return [str(envelope.id) for envelope in envelopes], batch

    # Everything below runs on the event loop.

    async def _listen(self, runtime: Runtime) -> str:
        join = grpc.stream_stream_rpc_method_handler(self._join, Frame.FromString, Frame.SerializeToString)
        handler = grpc.method_handlers_generic_handler(DESCRIPTOR.services_by_name["Grid"].full_name, {"Join": join})
        options = rpc.options(runtime.heartbeat_timeout_s, rpc.MODEL_MESSAGE_BYTES)
        self._server = grpc.aio.server(handlers=[handler], options=options)
        address = rpc.listen(self._server, self._access, rpc.LOOPBACK)
        await self._server.start()
        return address

    async def _join(self, _: Any, context: grpc.aio.ServicerContext) -> None:
        if not self._access.admits(context, None):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, rpc.OUTSIDER)
        if (hello := await context.read()) is grpc.aio.EOF:
            return
        stream = _Stream()
        self._streams.update(dict.fromkeys(hello.nodes, stream))
        writer = asyncio.create_task(self._write(stream, context))
        try:
            while (frame := await context.read()) is not grpc.aio.EOF:
                for reply in frame.envelopes:
                    self._accept(stream, reply)
        finally:
            writer.cancel()
            self._streams = {node: other for node, other in self._streams.items() if other is not stream}
            for request, batch in stream.waiting.values():
                self._fail(request, batch, "its process ended or stopped answering heartbeats")

    async def _write(self, stream: _Stream, context: grpc.aio.ServicerContext) -> None:
        while True:
            await context.write(await stream.outbox.get())

    async def _abandon(self, batch: _Batch) -> None:
        for stream in set(self._streams.values()):
            stream.waiting = {key: entry for key, entry in stream.waiting.items() if entry[1] is not batch}

    def _post(self, envelopes: list[Envelope], batch: _Batch) -> None:
        by_stream: dict[_Stream, list[Envelope]] = {}
        for envelope in envelopes:
            if stream := self._streams.get(envelope.node):
                stream.waiting[envelope.id] = (envelope, batch)
                by_stream.setdefault(stream, []).append(envelope)
            else:
                self._fail(envelope, batch, "it is not connected")
        for stream, mail in by_stream.items():
            for frame in flower.frames(mail):
                stream.outbox.put_nowait(frame)

    def _accept(self, stream: _Stream, reply: Envelope) -> None:
        if entry := stream.waiting.pop(reply.id, None):
            request, batch = entry
            reply.node, reply.type = request.node, request.type
            try:
                self._deliver(reply, batch)
            except Exception as error:
                self._deliver(flower.failed(request, flower.APP_FAILED, f"its reply is malformed: {error}"), batch)

    def _fail(self, request: Envelope, batch: _Batch, reason: str) -> None:
        self._deliver(flower.failed(request, flower.NODE_UNAVAILABLE, reason), batch)

    def _deliver(self, reply: Envelope, batch: _Batch) -> None:
        self._replies[str(reply.id)] = flower.open_reply(reply)
        self._arrived.set()
        batch.unanswered -= 1
        if not batch.unanswered:
            batch.done.set()
