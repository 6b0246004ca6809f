"""Our records rely on flwr's private layout. These tests fail if a new version changes it."""

import copy
import math

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto, recorddict_to_proto

from sidelink_shared.transport import flower
from sidelink_shared.transport.flower_records import decode, encode

ARRAYS = [np.float32([1, 2]), np.array(3), np.zeros((0, 2)), np.arange(6).reshape(2, 3).T, np.array(["a", "bc"])]


def everything():
    config = ConfigRecord({"bytes": b"\0\xff", "list": [b"a", b""], "text": "é\n", "big": 2**63, "yes": True})
    metrics = MetricRecord({"one": 1, "float": 1.0, "floats": [0.1, math.inf]})
    return RecordDict({"z": ArrayRecord(ARRAYS), "config": config, "metrics": metrics, "empty": ConfigRecord()})


def test_records_arrive_as_flower_itself_would_send_them():
    arrived = decode(encode(everything()))
    assert recorddict_to_proto(arrived) == recorddict_to_proto(everything())
    assert copy.deepcopy(arrived) == everything() and arrived.object_id == everything().object_id
    for ours, original in zip(arrived["z"].to_numpy_ndarrays(), ARRAYS, strict=True):
        np.testing.assert_array_equal(ours, original, strict=True)
        assert ours.flags.writeable


def test_arrived_records_still_check_and_follow_changes():
    arrived = decode(encode(everything()))
    arrived.metric_records["more"] = MetricRecord({"a": 1})
    del arrived.array_records["z"]
    assert list(arrived) == ["config", "metrics", "empty", "more"]
    for record, key in ((arrived.array_records, "x"), (arrived["metrics"], "x"), (arrived, "x")):
        with pytest.raises(TypeError):
            record[key] = "text"


def test_an_array_of_objects_is_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], object))
    array = Array("object", (1,), "numpy.ndarray", (tmp_path / "a.npy").read_bytes())
    with pytest.raises(ValueError, match=r"(?i)object"):
        decode(encode(RecordDict({"a": ArrayRecord({"x": array})})))["a"]["x"].numpy()


def test_a_reply_finds_its_message():
    flower.take_identity()
    sent = Message(everything(), 7, "query.anything", group_id="3")
    envelope = flower.seal(41, sent, encode(sent.content))
    request = flower.open_request(envelope)
    assert vars(request).keys() == vars(sent).keys()
    for body in (RecordDict(), Error(5, "no")):
        reply = flower.open_reply(flower.seal_reply(envelope, Message(body, reply_to=request)))
        metadata = message_from_proto(message_to_proto(reply)).metadata
        assert (metadata.reply_to_message_id, metadata.src_node_id, metadata.group_id) == (
            sent.metadata.message_id,
            7,
            "3",
        )
        assert reply.has_error() == isinstance(body, Error)
