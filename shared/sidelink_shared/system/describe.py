"""The profile that follows from a device's description and its own samples."""

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.config.job import Job
from sidelink_shared.data.privacy import private_mask
from sidelink_shared.data.samples import Samples
from sidelink_shared.system.profile import Profile
from sidelink_shared.system.world import DeviceWorld


def describe(job: Job, world: DeviceWorld, own: Samples) -> Profile:
    """The profile of a device at its modelled speeds."""
    spec = world.spec
    private = private_mask(spec, own)
    private_count = int(np.count_nonzero(private))

    def counts(labels: NDArray[np.int64]) -> tuple[int, ...] | None:
        return tuple(np.bincount(labels, minlength=job.shape.labels).tolist()) if spec.shares_label_counts else None

    label_counts = counts(own.labels)
    return Profile(
        index=spec.index,
        name=spec.name,
        position_m=spec.position_m,
        flops_per_s=spec.flops_per_s,
        uplink_bps=world.uplink(job.scenario.invited).mean_bps,
        downlink_bps=world.downlink.mean_bps,
        cpu_power_w=spec.cpu_power_w,
        tx_power_w=spec.tx_power_w,
        samples=len(own),
        private=private_count,
        lends_to=spec.lends_to,
        uses_edge=spec.uses_edge,
        label_counts=label_counts,
        lendable_counts=counts(own.labels[~private]) if private_count else label_counts,
        d2d_bps=spec.d2d_bps,
    )
