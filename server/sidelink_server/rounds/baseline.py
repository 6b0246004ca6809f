"""The time that a run would have taken with D2D and the edge off, where its timeline can say so exactly."""

import math
from collections.abc import Iterable, Mapping, Sequence

from sidelink_server.rounds.flight import Member
from sidelink_server.rounds.replay import replay_s
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.job import Job
from sidelink_shared.system.profile import Profile

_REAL_FAULTS = {"device_lost", "device_missing", "device_joined", "reply_rejected"}


def can_replay(job: Job, strategy_chooses: bool, event_counts: Mapping[str, int]) -> bool:
    """Not if the rounds' times depend on losses, on accuracy, on users' code or on anything that really happened."""
    scenario, training = job.scenario, job.scenario.training
    learns = scenario.selection.policy != "random" or training.target_accuracy or strategy_chooses
    own_sizes = ":" in training.algorithm or ":" in scenario.compression.method
    real = scenario.runtime.clock == "host" or _REAL_FAULTS & event_counts.keys()
    return not (learns or own_sizes or real or training.centralised)


def baseline_s(job: Job, specs: Sequence[DeviceSpec], profiles: Iterable[Profile], cohort: int | None) -> float | None:
    """The same seed, in the same changing world. None if such a run would never end."""
    members, rounds = {p.name: Member(p, p.samples) for p in profiles}, job.scenario.training.rounds
    if job.scenario.steady and cohort in (None, job.scenario.device_count):
        return rounds * replay_s(job, specs, members, range(1, 2))[0]
    total_s = sum(replay_s(job, specs, members, range(1, rounds + 1), cohort=cohort))
    return total_s if total_s < math.inf else None
