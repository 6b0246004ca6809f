"""Which of its own samples a device keeps private, and the profile that follows."""

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.job import Job
from sidelink_shared.data.privacy import private_mask
from sidelink_shared.data.samples import Samples
from sidelink_shared.system.profile import Profile, modelled_links_bps
from sidelink_shared.system.trace import load_trace


def describe(job: Job, spec: DeviceSpec, own: Samples) -> Profile:
    """The profile of a device at its modelled speeds."""
    private = private_mask(spec, own)
    uplink_bps, downlink_bps = modelled_links_bps(job.scenario, spec)
    if spec.uplink_trace:
        uplink_bps = load_trace(spec.uplink_trace, "uplink").first_bps

    def counts(labels: NDArray[np.int64]) -> tuple[int, ...] | None:
        return tuple(np.bincount(labels, minlength=job.shape.labels).tolist()) if spec.shares_label_counts else None

    return Profile(
        index=spec.index,
        name=spec.name,
        position_m=spec.position_m,
        flops_per_s=spec.flops_per_s,
        uplink_bps=uplink_bps,
        downlink_bps=downlink_bps,
        cpu_power_w=spec.cpu_power_w,
        tx_power_w=spec.tx_power_w,
        samples=len(own),
        private=int(private.sum()),
        lends_to=spec.lends_to,
        uses_edge=spec.uses_edge,
        label_counts=counts(own.labels),
        lendable_counts=counts(own.labels[~private]),
        d2d_bps=spec.d2d_bps,
    )
