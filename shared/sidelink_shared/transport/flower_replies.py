"""Taking replies from a SuperLink without waiting for any. Like `flower.py`, it holds private names of flwr.

Flower's Grid waits for each reply whose upload has begun, so one slow uplink would hold back all the others.
"""

import contextlib
import signal
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, cast

from flwr.app import Error, Message
from flwr.app.message import make_message
from flwr.common.serde import message_from_proto
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, PullObjectRequest
from flwr.proto.recorddict_pb2 import StringList
from flwr.proto.runtime_pb2 import PullAppMessagesRequest
from flwr.serverapp import Grid
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
lazy from flwr.supercore.error import ApiErrorCode, FlowerError
lazy from flwr.superlink.grid.http_grid import HttpGrid  # loading it would delay every local run by half a second

from sidelink_shared.transport import flower


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """The SuperLink stops a run by refusing its ServerApp's calls. That interrupts the run, and is no failure."""
    try:
        yield
    except FlowerError as error:
        if error.code == ApiErrorCode.RUNTIME_AUTHENTICATION_FAILED:
            signal.raise_signal(signal.SIGINT)  # whose handler, Flower's, also ends its threads
        raise


@dataclass
class _Upload:
    head: Message  # without its content
    missing: list[str]
    parts: dict[str, bytes] = field(default_factory=dict)


class Replies:
    def __init__(self, grid: Grid) -> None:
        self._grid, self._run_id = cast("HttpGrid", grid), grid.run.run_id
        self._uploads: dict[str, _Upload] = {}  # by the id of the message that each answers

    def pull(self, message_ids: Iterable[str]) -> list[Message]:
        """Those that have arrived whole. One that never will is an error."""
        if unanswered := [key for key in message_ids if key not in self._uploads]:
            request = PullAppMessagesRequest(reply_to_message_ids=StringList(vals=unanswered))
            found = self._grid._runtime_client.PullMessages(request)
            for head, tree in zip(found.messages_list, found.message_object_trees, strict=True):
                parts = dict.fromkeys(part.object_id for part in iterate_object_tree(tree))
                self._uploads[head.metadata.reply_to_message_id] = _Upload(message_from_proto(head), list(parts))
        whole = {key: reply for key, upload in self._uploads.items() if (reply := self._advance(upload))}
        self._uploads = {key: upload for key, upload in self._uploads.items() if key not in whole}
        return list(whole.values())

    def _advance(self, upload: _Upload) -> Message | None:
        superlink, key = self._grid._runtime_client, upload.head.metadata.message_id
        caller: dict[str, Any] = {"node": self._grid.node, "run_id": self._run_id}
        while upload.missing:
            part = superlink.PullObject(PullObjectRequest(**caller, object_id=upload.missing[0]))
            if not part.object_found:
                return make_message(upload.head.metadata, error=Error(flower.NODE_UNAVAILABLE, "its upload broke off"))
            if not part.object_available:
                return None
            upload.parts[upload.missing.pop(0)] = part.object_content
        superlink.ConfirmMessageReceived(ConfirmMessageReceivedRequest(**caller, message_object_id=key))
        return cast(Message, inflate_object_from_contents(key, upload.parts))
