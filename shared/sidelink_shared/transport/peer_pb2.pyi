from sidelink_shared.transport import samples_pb2 as _samples_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class LoanChunk(_message.Message):
    __slots__ = ("owner", "borrower", "plan_version", "edge_allowed", "label_counts_allowed", "chunk")
    OWNER_FIELD_NUMBER: _ClassVar[int]
    BORROWER_FIELD_NUMBER: _ClassVar[int]
    PLAN_VERSION_FIELD_NUMBER: _ClassVar[int]
    EDGE_ALLOWED_FIELD_NUMBER: _ClassVar[int]
    LABEL_COUNTS_ALLOWED_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    owner: str
    borrower: str
    plan_version: int
    edge_allowed: bool
    label_counts_allowed: bool
    chunk: _samples_pb2.Chunk
    def __init__(self, owner: _Optional[str] = ..., borrower: _Optional[str] = ..., plan_version: _Optional[int] = ..., edge_allowed: _Optional[bool] = ..., label_counts_allowed: _Optional[bool] = ..., chunk: _Optional[_Union[_samples_pb2.Chunk, _Mapping]] = ...) -> None: ...
