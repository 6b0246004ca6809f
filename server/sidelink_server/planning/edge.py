"""The edge in a plan: each device's share of it, the pace that a share allows, and who is better off without."""

import numpy as np
from numpy.typing import NDArray

from sidelink_server.planning.forecast import Forecaster, Holdings, holdings
from sidelink_server.planning.network import AffineCost
from sidelink_server.planning.plan import Floats, PlanningProblem
from sidelink_shared.config.job import Job
from sidelink_shared.system.invitation import edge_share

COST_SEEKING = ("learned", "q-learning", "exact")
SPAN = 0.25  # a pace is the line through two loads this far apart
RANDOM_SHARES = np.linspace(0, 1, 9)[:, None]  # blocks double in size, so `random` offloads a uniform share


def offered(question: PlanningProblem) -> Floats:
    """Each device's FLOP/s at the edge: the cores divided evenly among those that may use them, one core at most."""
    scenario = question.job.scenario
    allowed = question.each("uses_edge") * question.job.edge_on
    return allowed * edge_share(scenario, allowed.sum() * min(1, scenario.invited / len(allowed)))


def may_withhold(job: Job) -> bool:
    """Baselines, users' policies and runs that weigh energy are measured as they are, even if the edge slows them."""
    return job.scenario.edge.policy in COST_SEEKING and job.scenario.edge.energy_weight == 0


def worthwhile(forecaster: Forecaster, holding: Holdings, shares: Floats) -> Floats:
    """`shares` without those that would lengthen the run.

    A device with a share may be quicker in a steady round yet slower in the first, when it uploads. Whoever goes
    without, all who are quicker on their own may as well too, so the best choice serves the n slowest, for some n.
    """
    shares = shares * _could_help(forecaster, holding, shares)
    local_s, shared_s = forecaster.local(holding.held), forecaster.table(holding, shares)
    order = np.argsort(-local_s[:, 0], kind="stable")
    served_s = np.maximum.accumulate(np.vstack([np.zeros(shared_s.shape[1]), shared_s[order]]))
    rounds_s = np.maximum(served_s, np.vstack([local_s[order], [0.0]]))
    totals_s = forecaster.sum_s(forecaster.capped(rounds_s))
    best = np.lexsort((forecaster.sum_s(rounds_s), totals_s))[0]
    return shares * (shared_s <= rounds_s[best]).all(axis=1)


def _could_help(forecaster: Forecaster, holding: Holdings, shares: Floats) -> NDArray[np.bool_]:
    """Whether calling the edge with one sample takes less than a device's whole movable work. It saves simulating."""
    job = forecaster.job
    steps = job.scenario.training.local_steps
    least_s = steps * (forecaster.overhead_s + job.flops_per_sample / np.where(shares > 0, shares, np.inf))
    return least_s < (holding.held - holding.pinned) * forecaster.sample_s


def ideal_pace(forecaster: Forecaster, shares: Floats) -> AffineCost:
    """Device and edge working side by side with nothing to send. No placement is faster."""
    return AffineCost(
        forecaster.overhead_s, forecaster.sample_s / (1 + shares / forecaster.question.each("flops_per_s"))
    )


def promising(forecaster: Forecaster, shares: Floats) -> Floats:
    """The shares to plan around. Round 1 waits for the longest upload, so the longest may cost more than they save."""
    question, job = forecaster.question, forecaster.job
    if not (may_withhold(job) and job.scenario.edge.keep_blocks):
        return shares
    pace, local = first_pace(forecaster, shares), forecaster.local_pace
    round_s = pace.level_s(question.each("samples").sum())
    offloaded = np.maximum(pace.room(round_s) - local.room(round_s), 0)
    upload_s = offloaded * job.sample_bits / question.each("uplink_bps")
    order = np.argsort(upload_s)
    handed_back = offloaded.sum() - np.cumsum(offloaded[order])
    totals_s = upload_s[order] + question.rounds * handed_back / (1 / pace.each_s).sum()
    return shares * (upload_s <= upload_s[order[totals_s.argmin()]])


def first_pace(forecaster: Forecaster, shares: Floats) -> AffineCost:
    """The pace expected of devices that hold their own samples, or their part of an even load if that is more."""
    own, ideal = holdings(forecaster.question, ()), ideal_pace(forecaster, shares)
    even = ideal.whole(ideal.level_s(own.held.sum()))
    return _expected_pace(forecaster, Holdings(np.maximum(own.held, even), own.pinned), shares)


def corrected_pace(forecaster: Forecaster, holding: Holdings, shares: Floats) -> AffineCost:
    """The pace expected near these holdings, scaled to agree with what each device's own policy does there."""
    pace, overhead_s = _expected_pace(forecaster, holding, shares), forecaster.overhead_s
    real_s = forecaster.sum_s(forecaster.table(holding, shares)) / forecaster.question.rounds
    if may_withhold(forecaster.job):
        real_s = np.minimum(real_s, forecaster.local(holding.held)[:, 0])
    expected_s = pace.start_s + pace.each_s * holding.held
    factor = np.divide(real_s - overhead_s, expected_s - overhead_s, out=np.ones_like(real_s), where=holding.held > 0)
    return AffineCost(overhead_s + factor * (pace.start_s - overhead_s), factor * pace.each_s)


def _expected_pace(forecaster: Forecaster, holding: Holdings, shares: Floats) -> AffineCost:
    """A line for each device's mean round, true near these holdings, with the work that its policy would offload."""
    pinned, movable = holding.pinned.astype(float), np.maximum(holding.held - holding.pinned, 1.0)
    near_s, far_s = (_mean_round_s(forecaster, pinned, count, shares) for count in (movable, movable * (1 + SPAN)))
    each_s = np.maximum((far_s - near_s) / (SPAN * movable), ideal_pace(forecaster, shares).each_s)
    return AffineCost(near_s - each_s * (pinned + movable), each_s)


def _mean_round_s(forecaster: Forecaster, pinned: Floats, movable: Floats, shares: Floats) -> Floats:
    """`Offloader` in the limit of fine blocks, for all devices at once. Times here are sums over a round's steps."""
    question, job = forecaster.question, forecaster.job
    training, edge = job.scenario.training, job.scenario.edge
    uplink_bps = question.each("uplink_bps")
    calls = training.local_steps * (np.ceil((pinned + movable) / training.batch_size) if training.batch_size else 1)
    call_s = calls * forecaster.overhead_s
    upload_s = (
        movable * job.sample_bits / uplink_bps * (1 / question.rounds if edge.keep_blocks else training.local_steps)
    )
    remote_s = upload_s + movable * training.local_steps * job.flops_per_sample / np.where(shares > 0, shares, np.inf)
    local_s = movable * forecaster.sample_s

    def delay_s(offloaded: Floats) -> Floats:
        return np.maximum((1 - offloaded) * local_s, (offloaded > 0) * call_s + offloaded * remote_s)

    if edge.policy == "random":
        chosen_s = delay_s(RANDOM_SHARES).mean(axis=0)
    else:
        even = np.maximum(local_s - call_s, 0) / (local_s + remote_s)
        options = np.array([np.ones_like(even)] if edge.policy == "all" else [0 * even, even, np.ones_like(even)])
        send_s = (options > 0) * calls * job.model_bits / uplink_bps + options * upload_s
        energy_j = question.each("cpu_power_w") * (1 - options) * local_s + question.each("tx_power_w") * send_s
        chosen_s = (delay_s(options) + edge.energy_weight * energy_j).argmin(axis=0).choose(delay_s(options))
    return forecaster.overhead_s + pinned * forecaster.sample_s + np.where(shares > 0, chosen_s, local_s)
