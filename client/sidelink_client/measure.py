"""A device timing its own compute and links. The host clock plans with these figures."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from google.protobuf.descriptor import MethodDescriptor

from sidelink_client.host import Host
from sidelink_client.lending import peer
from sidelink_client.training import edge_link
from sidelink_shared.data.samples import Samples
from sidelink_shared.learning.blocks import gradient_s_per_sample
from sidelink_shared.system import clock
from sidelink_shared.system.profile import Profile
from sidelink_shared.transport import rpc
from sidelink_shared.transport.orders import Report
from sidelink_shared.transport.samples_pb2 import Filler, Received

_WINDOW_S = 1.0  # long enough to span many turns of a CPU limiter
_FEWEST_WINDOWS, _MOST_WINDOWS = 5, 20
_SETTLED = 0.01  # the standard error, as a share of the mean, at which a device has timed itself enough
_LINK_S, _LINK_WINDOWS = 0.5, 3
_FIRST_PROBE_BYTES = 1 << 14
_SPOT_CHECK_SAMPLES = 512
_NEWEST_WEIGHT = 0.5


def gradient_cpu_s(host: Host, own: Samples) -> float:
    """A quick look at the CPU time of one sample's gradient on this host."""
    sample = own[:_SPOT_CHECK_SAMPLES]
    return gradient_s_per_sample(host.learner.model, host.job, sample, 0.0, time.thread_time) if len(own) else 0.0


def profile(host: Host, modelled: Profile, own: Samples) -> tuple[Profile, float | None]:
    """The measured profile, and the FLOP/s of one edge core. Links are timed against the edge, beside the server."""
    measured = {"flops_per_s": _sustained_flops_per_s(host, own)}
    edge_flops_per_s = None
    if host.edge_address:
        try:
            probe = _prober(host, host.edge_address, edge_link.NAME, edge_link.METHODS["Probe"])
            measured["uplink_bps"] = _rate_bps(lambda size: probe(Filler(data=bytes(size))))
            measured["downlink_bps"] = _rate_bps(lambda size: probe(Filler(reply_bytes=size)))
            speed = host.caller.call(host.edge_address, edge_link.NAME, edge_link.METHODS["Measure"], Received())
        except grpc.RpcError as error:
            raise ConnectionError(f"cannot time its links against the edge: {rpc.describe(error)}") from None
        edge_flops_per_s = speed.flops_per_s
    return modelled.model_copy(update=measured), edge_flops_per_s


def peers_bps(host: Host, addresses: dict[str, str]) -> dict[str, float]:
    """All links are timed at once, as they will be used. Peers that do not answer are left out."""

    def rate_bps(name: str) -> float:
        probe = _prober(host, addresses[name], name, peer.SERVICE.methods_by_name["Probe"])
        try:
            return _rate_bps(lambda size: probe(Filler(data=bytes(size))))
        except grpc.RpcError:
            return 0.0

    with ThreadPoolExecutor(len(addresses) or 1) as pool:
        return {name: bps for name, bps in zip(addresses, pool.map(rate_bps, addresses), strict=True) if bps}


def updated(old: Profile, report: Report) -> Profile:
    """The profile after a round."""
    if not report.s_per_flop:
        return old
    s_per_flop = _NEWEST_WEIGHT * report.s_per_flop + (1 - _NEWEST_WEIGHT) / old.flops_per_s
    return old.model_copy(update={"flops_per_s": 1 / s_per_flop})


def _sustained_flops_per_s(host: Host, own: Samples) -> float:
    """A throttled or shared CPU wanders for seconds at a time, so it is timed for longer than a steady one."""

    def window() -> float:
        return host.job.flops_per_sample / gradient_s_per_sample(
            host.learner.model, host.job, own, _WINDOW_S, clock.now
        )

    window()  # after a rest, a boosted clock or a CPU limiter allows a burst that no long round keeps up
    speeds = [window() for _ in range(_FEWEST_WINDOWS)]
    while len(speeds) < _MOST_WINDOWS and np.std(speeds, ddof=1) / np.sqrt(len(speeds)) > _SETTLED * np.mean(speeds):
        speeds.append(window())
    return float(np.mean(speeds))


def _prober(host: Host, address: str, name: str, method: MethodDescriptor) -> Callable[[Filler], object]:
    return lambda filler: host.caller.call(address, name, method, filler)


def _rate_bps(carry: Callable[[int], object]) -> float:
    """A median, because one lost packet stalls TCP for 0.2 s, which is much of a window."""
    return float(np.median([_window_bps(carry) for _ in range(_LINK_WINDOWS)]))


def _window_bps(carry: Callable[[int], object]) -> float:
    """The first probe opens the connection and drains any burst allowance; later ones double in size."""
    size, carried = _FIRST_PROBE_BYTES, 0
    carry(size)
    began = clock.now()
    while (elapsed_s := clock.now() - began) < _LINK_S:
        size = min(2 * size, rpc.CHUNK_BYTES)
        carry(size)
        carried += size
    return 8 * carried / elapsed_s
