from sidelink_shared.transport import samples_pb2 as _samples_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class BlockChunk(_message.Message):
    __slots__ = ("device", "version", "block", "chunk")
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    device: str
    version: int
    block: int
    chunk: _samples_pb2.Chunk
    def __init__(self, device: _Optional[str] = ..., version: _Optional[int] = ..., block: _Optional[int] = ..., chunk: _Optional[_Union[_samples_pb2.Chunk, _Mapping]] = ...) -> None: ...

class GradientRequest(_message.Message):
    __slots__ = ("device", "version", "weights", "parts")
    class Part(_message.Message):
        __slots__ = ("block", "picks")
        BLOCK_FIELD_NUMBER: _ClassVar[int]
        PICKS_FIELD_NUMBER: _ClassVar[int]
        block: int
        picks: bytes
        def __init__(self, block: _Optional[int] = ..., picks: _Optional[bytes] = ...) -> None: ...
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    device: str
    version: int
    weights: bytes
    parts: _containers.RepeatedCompositeFieldContainer[GradientRequest.Part]
    def __init__(self, device: _Optional[str] = ..., version: _Optional[int] = ..., weights: _Optional[bytes] = ..., parts: _Optional[_Iterable[_Union[GradientRequest.Part, _Mapping]]] = ...) -> None: ...

class GradientReply(_message.Message):
    __slots__ = ("gradient", "loss")
    GRADIENT_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    gradient: bytes
    loss: float
    def __init__(self, gradient: _Optional[bytes] = ..., loss: _Optional[float] = ...) -> None: ...

class Holding(_message.Message):
    __slots__ = ("device", "version")
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    device: str
    version: int
    def __init__(self, device: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class TrainRequest(_message.Message):
    __slots__ = ("device", "sources", "weights", "start", "proximal_mu", "round", "turn")
    class Source(_message.Message):
        __slots__ = ("device", "version", "blocks")
        DEVICE_FIELD_NUMBER: _ClassVar[int]
        VERSION_FIELD_NUMBER: _ClassVar[int]
        BLOCKS_FIELD_NUMBER: _ClassVar[int]
        device: str
        version: int
        blocks: int
        def __init__(self, device: _Optional[str] = ..., version: _Optional[int] = ..., blocks: _Optional[int] = ...) -> None: ...
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    PROXIMAL_MU_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    device: str
    sources: _containers.RepeatedCompositeFieldContainer[TrainRequest.Source]
    weights: bytes
    start: bytes
    proximal_mu: float
    round: int
    turn: int
    def __init__(self, device: _Optional[str] = ..., sources: _Optional[_Iterable[_Union[TrainRequest.Source, _Mapping]]] = ..., weights: _Optional[bytes] = ..., start: _Optional[bytes] = ..., proximal_mu: _Optional[float] = ..., round: _Optional[int] = ..., turn: _Optional[int] = ...) -> None: ...

class TrainReply(_message.Message):
    __slots__ = ("weights", "loss", "effective_steps")
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    EFFECTIVE_STEPS_FIELD_NUMBER: _ClassVar[int]
    weights: bytes
    loss: float
    effective_steps: float
    def __init__(self, weights: _Optional[bytes] = ..., loss: _Optional[float] = ..., effective_steps: _Optional[float] = ...) -> None: ...

class Speed(_message.Message):
    __slots__ = ("flops_per_s",)
    FLOPS_PER_S_FIELD_NUMBER: _ClassVar[int]
    flops_per_s: float
    def __init__(self, flops_per_s: _Optional[float] = ...) -> None: ...
