"""Messages that a SuperLink will never answer must not be waited for."""

from types import SimpleNamespace
from unittest import mock

import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common.serde import message_to_proto
from flwr.proto.message_pb2 import PullObjectResponse
from flwr.proto.runtime_pb2 import PullAppMessagesResponse
from flwr.supercore.error import ApiErrorCode, FlowerError
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree

from sidelink_server.transport import polling
from sidelink_shared.transport import flower
from sidelink_shared.transport.flower_replies import Replies

QUICK, SLOW, RESTARTED, OFFLINE, UNKNOWN = range(2, 7)
SLOW_PULLS = 20


class SuperLink:
    """Each node takes its messages in order, as a SuperNode does."""

    def __init__(self):
        self.messages, self.pulls = {}, 0

    def get_node_ids(self):
        return [QUICK, SLOW, RESTARTED]

    def push_messages(self, messages):
        ids = ["" if m.metadata.dst_node_id == UNKNOWN else f"{id(m)}" for m in messages]
        for key, message in zip(ids, messages, strict=True):
            message.metadata.__dict__["_message_id"] = key
            self.messages[key] = message
        return ids

    def pull_messages(self, ids):
        self.pulls += 1
        assert self.pulls < 100 * SLOW_PULLS
        return [reply for key in ids if (reply := self._reply(self.messages[key]))]

    def _reply(self, message):
        node, is_ping = message.metadata.dst_node_id, message.metadata.message_type == "query.ping"
        answers = {QUICK: True, SLOW: self.pulls > SLOW_PULLS, RESTARTED: is_ping, OFFLINE: False}[node]
        return Message(RecordDict(), reply_to=message) if answers else None


@pytest.fixture
def superlink(monkeypatch):
    monkeypatch.setattr(polling, "_PULL_EVERY_S", 0.001)
    monkeypatch.setattr(polling, "_LIST_EVERY_S", 0.001)
    monkeypatch.setattr(polling, "_FIRST_PING_S", 0.001)
    flower.take_identity()
    return SuperLink()


def all_replies(mailbox):
    replies = {}
    while arrived := mailbox.take_replies(0):
        replies |= arrived
    return replies


@pytest.mark.parametrize("node", [RESTARTED, OFFLINE, UNKNOWN])
def test_a_lost_message_fails_and_a_slow_one_does_not(superlink, node):
    mailbox = polling.Polling(superlink, superlink.pull_messages)
    tickets = mailbox.push_messages(Message(RecordDict(), n, "train") for n in (QUICK, node, SLOW))
    replies = all_replies(mailbox)
    failed = [(replies[ticket].metadata.src_node_id, replies[ticket].has_error()) for ticket in tickets]
    assert failed == [(QUICK, False), (node, True), (SLOW, False)]


@pytest.mark.parametrize("call", ["push_messages", "get_node_ids", "pull_messages"])
@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        (ApiErrorCode.RUNTIME_AUTHENTICATION_FAILED, KeyboardInterrupt),
        (ApiErrorCode.NODESTATE_NOT_INITIALIZED, FlowerError),
    ],
)
def test_a_stop_interrupts_the_run_and_another_refusal_fails_it(superlink, call, code, outcome):
    setattr(superlink, call, mock.Mock(side_effect=FlowerError(code, "refused")))
    mailbox = polling.Polling(superlink, superlink.pull_messages)
    with pytest.raises(outcome):
        mailbox.push_messages([Message(RecordDict(), OFFLINE, "train")])
        all_replies(mailbox)


def test_a_straggler_gets_its_other_orders_in_turn_but_only_the_newest_invitation(superlink):
    mailbox = polling.Polling(superlink, superlink.pull_messages)
    kinds = ["train", "train", "query.assign", "train", "train"]
    messages = [Message(RecordDict(), SLOW, kind, group_id=str(n)) for n, kind in enumerate(kinds)]
    tickets = [mailbox.push_messages([message])[0] for message in messages]
    replies = all_replies(mailbox)
    assert [replies[ticket].has_error() for ticket in tickets] == [False, True, False, True, False]
    assert [m.metadata.group_id for m in superlink.messages.values() if m.metadata.group_id] == ["0", "2", "4"]


def test_a_reply_that_is_half_uploaded_holds_back_no_other(superlink):
    requests = [Message(RecordDict(), node, "train") for node in (SLOW, RESTARTED, QUICK)]
    ids, stored = superlink.push_messages(requests), {}
    replies = [Message(RecordDict({"n": ConfigRecord({"n": n})}), reply_to=r) for n, r in enumerate(requests)]
    for reply in replies:
        reply.metadata.__dict__["_message_id"] = reply.object_id
        stored |= {key: part.deflate() for key, part in get_all_nested_objects(reply).items()}
    slow, broken = (reply.content["n"].object_id for reply in replies[:2])
    on_its_way, stored[slow], stored[broken] = stored[slow], b"", b""
    heads, trees = [message_to_proto(r) for r in replies], [get_object_tree(r) for r in replies]
    offers = iter([PullAppMessagesResponse(messages_list=heads, message_object_trees=trees)])  # each is offered once

    def pull_object(request):
        content = stored.get(request.object_id)
        return PullObjectResponse(
            object_found=content is not None, object_available=bool(content), object_content=content
        )

    api = SimpleNamespace(PullMessages=lambda _: next(offers), PullObject=pull_object, ConfirmMessageReceived=id)
    pull = Replies(SimpleNamespace(_runtime_client=api, node=None, run=SimpleNamespace(run_id=1))).pull

    assert [reply.content["n"]["n"] for reply in pull(ids)] == [2]
    stored[slow] = on_its_way
    del stored[broken]
    whole, failed = pull(ids[:2])
    assert whole.content["n"]["n"] == 0
    assert failed.has_error() and failed.metadata.reply_to_message_id == ids[1]
