"""Random tasks: the paper's simulation, and the wider mixture that the shipped network learns from."""

import numpy as np

from sidelink_shared.config.scenario import Radio
from sidelink_shared.offload.steps import block_sizes
from sidelink_shared.offload.task import COMPONENTS, PLACEMENTS, Floats, Placement, Task, concatenate
from sidelink_shared.system import channel

# Meng section 3.
MAX_COMPONENT_BITS = 20e3
MAX_CYCLES_PER_BIT = 1595
DEVICE_HZ, EDGE_HZ = 1e9, 3e9
CPU_POWER_W, TX_POWER_W = 0.32, 0.1
DISTANCE_M = 100
RADIO = Radio(bandwidth_hz=3e6, noise_dbm_per_hz=-174, path_loss_db_at_1m=40, path_loss_exponent=4)
UPLINK_BPS = float(channel.rate_bps(RADIO, RADIO.bandwidth_hz, channel.gain(RADIO, DISTANCE_M) * TX_POWER_W))

# The mixture. Times are multiples of the task's all-local time; a pair is the range of a log-uniform draw.
MENG_SHARE, UNEVEN_SHARE = 0.15, 0.05  # the rest are gradient steps
TINY_SHARDS, SHARDS, TINY_SHARD_SHARE = (1, 511), (200, 20_000), 0.2
EDGE_TIMES = ((0.1, 10), (1e-3, 300))  # half of the tasks from each
SEND_TIMES = ((0.01, 10), (1e-5, 1e3))
CALL_TIMES = ((0.01, 1.5), (1e-6, 10))
ENERGY_WEIGHTS = ((0.2, 2), (0.01, 100))  # times the CPU's power; half of the tasks weigh no energy
TX_POWERS = ((1, 6), (0.03, 100))  # over the CPU's
KEPT_SHARE = 0.6  # of gradient steps have blocks at the edge already


def meng_tasks(count: int, rng: np.random.Generator) -> Task:
    """Tasks as the paper draws them: eleven components of random size, of which the first and last stay local."""
    bits = rng.uniform(0, MAX_COMPONENT_BITS, (count, COMPONENTS + 2))
    cycles = bits * rng.uniform(0, MAX_CYCLES_PER_BIT, (count, 1))
    return Task(
        local_s=cycles[:, 1:-1] / DEVICE_HZ,
        send_s=bits[:, 1:-1] / UPLINK_BPS,
        edge_s=cycles[:, 1:-1] / EDGE_HZ,
        fixed_s=(cycles[:, 0] + cycles[:, -1]) / DEVICE_HZ,
        call_send_s=0.0,
        call_wait_s=0.0,
        cpu_power_w=CPU_POWER_W,
        tx_power_w=TX_POWER_W,
        energy_weight=1.0,
    )


def mixed_tasks(count: int, rng: np.random.Generator) -> Task:
    """The paper's tasks, then components of any size on any hardware, then gradient steps on any hardware."""
    meng, uneven = int(MENG_SHARE * count), int(UNEVEN_SHARE * count)
    sizes = rng.random((uneven, COMPONENTS)), _blocks(count - meng - uneven, rng)
    return concatenate([meng_tasks(meng, rng), _on_any_hardware(np.concatenate(sizes), rng)])


def _blocks(count: int, rng: np.random.Generator) -> Floats:
    tiny = rng.random(count) < TINY_SHARD_SHARE
    samples = np.where(tiny, _log_uniform(count, rng, TINY_SHARDS), _log_uniform(count, rng, SHARDS))
    distinct, rows = np.unique(samples.astype(int), return_inverse=True)
    return np.array([block_sizes(movable) for movable in distinct], dtype=float)[rows]


def _on_any_hardware(sizes: Floats, rng: np.random.Generator) -> Task:
    count = len(sizes)
    local_s = sizes / sizes.sum(axis=1, keepdims=True)
    edge, send, call = (_log_uniform(count, rng, *ranges) for ranges in (EDGE_TIMES, SEND_TIMES, CALL_TIMES))
    sending = np.where(rng.integers(2, size=count), 1, rng.random(count))  # the rest of a call is waiting
    return Task(
        local_s=local_s,
        send_s=local_s * send[:, None] * ~_at_edge((1 - call) / (1 + edge + send), rng),
        edge_s=local_s * edge[:, None],
        fixed_s=0.0,  # it changes no decision
        call_send_s=call * sending,
        call_wait_s=call * (1 - sending),
        cpu_power_w=1.0,
        tx_power_w=_log_uniform(count, rng, *TX_POWERS),
        energy_weight=_log_uniform(count, rng, *ENERGY_WEIGHTS) * rng.integers(2, size=count),
    )


def _at_edge(balanced_share: Floats, rng: np.random.Generator) -> Placement:
    """What earlier steps left at the edge: nothing, the share that balances the two sides, or any blocks."""
    count = len(balanced_share)
    balanced = (balanced_share.clip(0, 1) * (len(PLACEMENTS) - 1)).round().astype(int)
    numbers = np.where(rng.integers(2, size=count), balanced, rng.integers(len(PLACEMENTS), size=count))
    return PLACEMENTS[numbers * (rng.random(count) < KEPT_SHARE)]


def _log_uniform(count: int, rng: np.random.Generator, *ranges: tuple[float, float]) -> Floats:
    """Each value comes from one of the ranges, chosen at random."""
    low, high = np.log(ranges)[rng.integers(len(ranges), size=count)].T
    return np.exp(rng.uniform(low, high))
