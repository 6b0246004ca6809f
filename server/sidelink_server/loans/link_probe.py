"""The fleet as the planner should see it. On the host clock, that includes the links and the edge as measured."""

import statistics
from collections.abc import Collection

import numpy as np

from sidelink_server.planning.links import links
from sidelink_server.rounds.membership import Membership
from sidelink_shared.config.job import Job
from sidelink_shared.system.profile import Profile
from sidelink_shared.transport import orders


class LinkProbe:
    def __init__(self, job: Job, membership: Membership) -> None:
        self._job, self._membership = job, membership
        self._probed: set[str] = set()

    def forget(self, devices: Collection[str]) -> None:
        self._probed.difference_update(devices)

    def measured(self) -> tuple[Job, tuple[Profile, ...]]:
        job, membership = self._job, self._membership
        if job.scenario.runtime.clock == "host":
            if job.scenario.d2d.policy != "off" and membership.nodes.keys() - self._probed:
                self._time_links()
            if speeds := [speed for intro in membership.known.values() if (speed := intro.edge_flops_per_s)]:
                edge = job.scenario.edge.model_copy(
                    update={"clock_hz": statistics.median(speeds), "flops_per_cycle": 1}
                )
                job = job.model_copy(update={"scenario": job.scenario.model_copy(update={"edge": edge})})
        return job, tuple(membership.known[name].profile for name in membership.nodes)

    def _time_links(self) -> None:
        """A pair's two directions take turns in a transfer, so they are timed in two passes."""
        known, names = self._membership.known, list(self._membership.nodes)
        unmeasured = [known[name].profile.model_copy(update={"measured_d2d_bps": None}) for name in names]
        allowed = links(self._job, unmeasured).bps > 0
        rates: dict[str, dict[str, float]] = {name: {} for name in names}
        for direction in (np.triu(allowed), np.tril(allowed)):
            bodies = {
                name: orders.ProbeLinks(
                    addresses={names[peer]: known[names[peer]].address for peer in np.flatnonzero(row)}
                )
                for name, row in zip(names, direction, strict=True)
                if row.any() and name in self._membership.nodes
            }
            for name, answer in self._membership.ask(bodies, orders.LinkRates).items():
                rates[name] |= answer.d2d_bps
        for name in self._membership.nodes:
            profile = known[name].profile.model_copy(update={"measured_d2d_bps": rates[name]})
            known[name] = known[name].model_copy(update={"profile": profile})
            self._probed.add(name)
