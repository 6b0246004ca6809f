"""Messages that a SuperLink will never answer must not be waited for."""

import pytest
from flwr.app import Error, Message, RecordDict

from sidelink_server.transport import polling
from sidelink_shared.transport import flower

QUICK, SLOW, RESTARTED, OFFLINE, UNKNOWN = range(2, 7)
SLOW_PULLS = 20


class SuperLink:
    """Each node takes its messages in order, as a SuperNode does."""

    def __init__(self):
        self.messages, self.pulls = {}, 0

    def push_messages(self, messages):
        ids = [None if m.metadata.dst_node_id == UNKNOWN else f"{id(m)}" for m in messages]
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
        if node == OFFLINE:
            reply = Message(Error(flower.NODE_UNAVAILABLE, "gone"), reply_to=message)
            reply.metadata.__dict__["_src_node_id"] = flower.SERVER_NODE_ID
            return reply
        answers = {QUICK: True, SLOW: self.pulls > SLOW_PULLS, RESTARTED: is_ping}[node]
        return Message(RecordDict(), reply_to=message) if answers else None


@pytest.mark.parametrize("node", [RESTARTED, OFFLINE, UNKNOWN])
def test_a_lost_message_fails_and_a_slow_one_does_not(monkeypatch, node):
    monkeypatch.setattr(polling, "_PULL_EVERY_S", 0.001)
    monkeypatch.setattr(polling, "_FIRST_PING_S", 0.001)
    flower.take_identity()
    replies = polling.exchange(SuperLink(), (Message(RecordDict(), n, "train") for n in (QUICK, node, SLOW)))
    failed = sorted((reply.metadata.src_node_id, reply.has_error()) for reply in replies)
    assert failed == [(QUICK, False), (SLOW, False), (node, True)]
