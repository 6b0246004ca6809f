"""The peer, edge and grid services over real gRPC, and a device's answers to orders that it must refuse."""

import dataclasses
import tracemalloc

import grpc
import numpy as np
import pytest

import sidelink
from sidelink.setup import set_up
from sidelink_client.device import Device
from sidelink_client.host import Host
from sidelink_client.lending import peer
from sidelink_client.lending.shard import Refusal
from sidelink_client.training import edge_link
from sidelink_server.edge import EdgeService
from sidelink_server.transport.grid import StreamGrid
from sidelink_shared.data.samples import Samples
from sidelink_shared.transport import chunks, orders, rpc
from sidelink_shared.transport.access import Token
from sidelink_shared.transport.edge_pb2 import BlockChunk, GradientRequest, TrainRequest
from sidelink_shared.transport.grid_pb2 import Frame
from sidelink_shared.transport.network import GrpcNetwork
from sidelink_shared.transport.peer_pb2 import LoanChunk
from sidelink_shared.transport.samples_pb2 import Chunk
from support import small_scenario

ACCESS = Token("the run's secret")
NETWORK = GrpcNetwork(ACCESS, 10)
LEND = peer.SERVICE.methods_by_name["Lend"]
Code = grpc.StatusCode


@pytest.fixture(scope="module")
def setup(blobs_file):
    limits = {"devices.slow.private_fraction": 0.5, "devices.slow.lends_to": ["fast"], "edge.policy": "all"}
    return set_up(sidelink.load(small_scenario(blobs_file), limits))


@pytest.fixture
def host(setup):
    host = Host(setup.job, setup.learner, [device.name for device in setup.devices], NETWORK, None)
    yield host
    host.peers.server.stop()


def status(address, method, request, access=ACCESS):
    try:
        rpc.Caller(access, rpc.options(5, 1 << 20)).call(address, "", method, request)
    except grpc.RpcError as error:
        return error.code()
    return Code.OK


def loan(chunk, **fields):
    return LoanChunk(**{"owner": "slow-0", "borrower": "fast-0", "plan_version": 1, "chunk": chunk} | fields)


def bad_chunks(samples):
    corrupt = chunks.encode(samples, 0, 10)
    corrupt.x = bytes(len(corrupt.x))
    yield corrupt, Code.DATA_LOSS
    yield chunks.encode(Samples(samples.x[:, :-1], samples.labels, samples.rows), 0, 10), Code.INVALID_ARGUMENT
    yield chunks.encode(Samples(samples.x, samples.labels + 4, samples.rows), 0, 10), Code.INVALID_ARGUMENT
    yield chunks.encode(samples, 5, 10), Code.INVALID_ARGUMENT
    yield chunks.encode(samples, 0, 2**60), Code.INVALID_ARGUMENT
    yield Chunk(), Code.INVALID_ARGUMENT
    yield Chunk(x=bytes(3 << 20)), Code.RESOURCE_EXHAUSTED


def test_the_peer_service_refuses_outsiders_and_bad_chunks_and_keeps_serving(host, setup):
    samples = setup.split.shards[0][:10]
    good = loan(chunks.encode(samples, 0, 10))
    assert status(host.address, LEND, good, Token("another run")) == Code.UNAUTHENTICATED
    assert status(host.address, LEND, loan(good.chunk, borrower="nobody")) == Code.NOT_FOUND
    for chunk, code in bad_chunks(samples):
        assert status(host.address, LEND, loan(chunk)) == code
    assert host.peers.collect("fast-0") == []
    assert status(host.address, LEND, good) == Code.OK
    np.testing.assert_array_equal(host.peers.collect("fast-0")[0][1].samples.x, samples.x)


def test_retries_are_harmless_and_half_a_loan_is_no_loan(host, setup):
    samples = setup.split.shards[0][:10]
    first, second = loan(chunks.encode(samples[:4], 0, 10)), loan(chunks.encode(samples[4:], 4, 10))
    for requests, whole in (([first, first], False), ([second, first, second, first], True)):
        assert {status(host.address, LEND, request) for request in requests} == {Code.OK}
        arrived = [borrowed.samples.rows.tolist() for _, borrowed in host.peers.collect("fast-0")]
        assert arrived == ([samples.rows.tolist()] if whole else [])


def test_the_edge_refuses_outsiders_and_bad_arrays_and_keeps_serving(setup):
    edge, samples = EdgeService(setup.job, setup.learner, NETWORK), setup.split.shards[0][:10]
    address, store, gradient = edge.server.address, edge_link.METHODS["Store"], edge_link.METHODS["Gradient"]

    def ask(weights, picks=b"", device="slow-0"):
        return GradientRequest(device=device, weights=np.float32(weights).tobytes(), parts=[{"picks": picks}])

    block = BlockChunk(device="slow-0", chunk=chunks.encode(samples, 0, 10))
    assert status(address, store, block, Token("")) == Code.UNAUTHENTICATED
    for chunk, code in bad_chunks(samples):
        assert status(address, store, BlockChunk(device="slow-0", chunk=chunk)) == code
    assert status(address, store, block) == Code.OK
    assert status(address, gradient, ask([0] * 20, device="fast-0")) == Code.NOT_FOUND
    for request in (ask([0] * 19), ask([np.nan] * 20), ask([0] * 20, np.int64([10]).tobytes()), ask([0] * 20, b"odd")):
        assert status(address, gradient, request) == Code.INVALID_ARGUMENT
    theirs = TrainRequest(device="fast-0", sources=[{"device": "slow-0", "blocks": 1}], weights=bytes(80))
    assert status(address, edge_link.METHODS["Train"], theirs) == Code.PERMISSION_DENIED
    reply = rpc.Caller(ACCESS, []).call(address, "", gradient, ask([0] * 20))
    np.testing.assert_allclose(
        np.frombuffer(reply.gradient), (samples.labels % 2 * 2 - 1) @ (samples.x / 255), atol=1e-5
    )
    edge.server.stop()


def test_the_grid_refuses_outsiders(setup):
    grid = StreamGrid(setup.job.scenario.runtime, ACCESS)
    with grpc.insecure_channel(grid.address, [("grpc.enable_http_proxy", 0)]) as channel:
        join = channel.stream_stream("/sidelink.Grid/Join", Frame.SerializeToString)
        with pytest.raises(grpc.RpcError) as refusal:
            next(join(iter([Frame(nodes=[2])])))
    assert refusal.value.code() == Code.UNAUTHENTICATED and grid.get_node_ids() == []


def lend(device, host, already_lent=(), **fields):
    order = orders.Lend(
        plan_version=1,
        sent_at=None,
        already_lent=already_lent,
        loans=[{"borrower": "fast-0", "address": host.address} | fields],
    )
    return device.handle(order).loans[0]


def assign(device, **fields):
    order = orders.Assign(**{"plan_version": 1, "lent": [], "borrowed": {}, "uses_edge": False} | fields)
    return device.handle(order).rows


def test_a_device_refuses_orders_that_break_its_limits(host, setup):
    slow, fast = (Device(host, setup.devices[n], setup.split.shards[n]) for n in (0, 2))
    own = setup.split.shards[0].rows.tolist()
    free = 200 - setup.profiles()[0].private
    assert "too few" in lend(slow, host, samples=free + 1).failure
    assert "does not lend" in lend(slow, host, samples=1, borrower="medium-0").failure
    assert "private" in lend(slow, host, samples=200, rows=own).failure
    assert host.peers.collect("fast-0") == host.peers.collect("medium-0") == []

    lent = lend(slow, host, samples=free).rows
    assert "too few" in lend(slow, host, lent, samples=1).failure
    assert len(assign(fast, borrowed={"slow-0": lent})) == 200 + free
    assert "does not hold" in lend(fast, host, samples=free, rows=lent, borrower="medium-0").failure
    assert "too few" in lend(fast, host, samples=201, borrower="medium-0").failure
    assert len(assign(fast)) == 200
    with pytest.raises(Refusal):
        assign(fast, borrowed={"slow-0": lent})


def test_a_200_mb_shard_moves_in_bounded_memory(setup):
    job = setup.job.model_copy(update={"shape": dataclasses.replace(setup.job.shape, features=(10_000,))})
    x = np.random.default_rng(0).integers(0, 256, (20_000, 10_000), np.uint8)
    host = Host(job, setup.learner, ["medium-0", "fast-0"], NETWORK, None)
    device = Device(host, setup.devices[1], Samples(x, np.zeros(len(x), np.int64), np.arange(len(x))))
    tracemalloc.start()
    delivery = lend(device, host, samples=len(x))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert delivery.bytes > x.nbytes and peak < x.nbytes + 20e6  # the borrower's copy, and a few chunks
    assert np.array_equal(host.peers.collect("fast-0")[0][1].samples.x, x)
    host.peers.server.stop()
