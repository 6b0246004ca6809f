"""What the network sees of a task: ratios alone, so that one network serves every device and channel."""

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.offload.task import COMPONENTS, Floats, Task

FEATURES = 7 * COMPONENTS + 8
_TINY = 1e-300  # makes 0 / 0 come to 0
_LOG_FLOOR = 1e-3  # a share below this is finer than 512 placements can cut


def largest_first(task: Task) -> NDArray[np.intp]:
    """The order in which the network takes the components."""
    return np.argsort(-task.local_s, axis=-1, kind="stable")


def features(task: Task) -> NDArray[np.float32]:
    """(..., FEATURES), each between -1 and 1. The fixed components change no decision, and are left out."""
    task = task.columns()
    local, remote = task.local_s, task.send_s + task.edge_s
    call = task.call_send_s + task.call_wait_s
    all_local, all_remote = local.sum(axis=-1, keepdims=True), remote.sum(axis=-1, keepdims=True)
    # If work could be cut anywhere, offloading this share of each component would make both sides end together.
    share = np.maximum(all_local - call, 0) / (all_local + all_remote + _TINY)
    # Energy counts in seconds, as it does in the cost.
    cpu_weight, tx_weight = task.energy_weight * task.cpu_power_w, task.energy_weight * task.tx_power_w
    saving = cpu_weight * local - tx_weight * task.send_s
    local_cost, call_cost = all_local * (1 + cpu_weight), call + tx_weight * task.call_send_s
    remote_cost = call_cost + all_remote + tx_weight * task.send_s.sum(axis=-1, keepdims=True)
    per_component = [
        local / (all_local + _TINY),
        _against(local, (1 - share) * all_local),
        _against(remote, share * all_remote),
        _against(remote, local),
        _against(saving, local),
        _against(saving, remote),
        _against(local + saving, call_cost),
    ]
    whole = [
        share,
        np.log(share + _LOG_FLOOR) / np.log(_LOG_FLOOR / 2),
        np.log(1 - share + _LOG_FLOOR) / np.log(_LOG_FLOOR / 2),
        _against(call, all_local),
        _against(call_cost, local_cost),
        _against(remote_cost, local_cost),
        _against(all_remote, all_local),
        _against(all_local * cpu_weight, all_local),
    ]
    return np.concatenate(per_component + whole, axis=-1, dtype=np.float32)


def _against(value: Floats | float, other: Floats | float) -> Floats:
    """value / other, squashed so that 1 comes to 1/2 and infinity to 1."""
    return np.divide(value, np.abs(value) + other + _TINY)
