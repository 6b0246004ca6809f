"""The edge in a plan: each device's share of it, its round's cost with that share, and whether it should have one."""

import numpy as np
from numpy.typing import NDArray

from sidelink_server.planning.network import AffineCost
from sidelink_server.planning.plan import NEVER_S, Floats, PlanningProblem
from sidelink_server.planning.round_times import Holdings, RoundTimes, holdings
from sidelink_shared.config.job import Job
from sidelink_shared.system.invitation import edge_share

COST_SEEKING = ("learned", "q-learning", "exact")
SPAN = 0.25  # an affine cost is the line through two loads this far apart
RANDOM_SHARES = np.linspace(0, 1, 9)[:, None]  # blocks double in size, so `random` offloads a uniform share


def offered(problem: PlanningProblem) -> Floats:
    """Each device's FLOP/s at the edge: the cores divided evenly among those that may use them, one core at most."""
    scenario = problem.job.scenario
    allowed = problem.each("uses_edge") * problem.job.edge_on
    return allowed * edge_share(scenario, allowed.sum() * min(1, scenario.invited / len(allowed)))


def may_withhold(job: Job) -> bool:
    """Baselines, users' policies and runs that weigh energy are measured as they are, even if the edge slows them."""
    return job.scenario.edge.policy in COST_SEEKING and job.scenario.edge.energy_weight == 0


def worthwhile(times: RoundTimes, holding: Holdings, shares: Floats) -> Floats:
    """`shares` without those that would lengthen the run.

    A share can shorten a device's later rounds and still lengthen its first, in which it uploads its blocks. Where
    cohorts are drawn, a device keeps its share if that shortens its own rounds in all. Where everyone trains, only
    the slowest device counts, so the shares go to the n slowest, for the n that gives the shortest run.
    """
    shares = shares * could_help(times, holding, shares)
    local_s, shared_s = times.local(holding.held), times.table(holding, shares)
    if times.problem.partial:
        extra_s = (shared_s - shared_s[:, -1:]).sum(axis=1)
        return shares * (shared_s[:, -1] + extra_s / times.visits < local_s[:, 0])
    order = np.argsort(-local_s[:, 0], kind="stable")
    served_s = np.maximum.accumulate(np.vstack([np.zeros(shared_s.shape[1]), shared_s[order]]))
    rounds_s = np.maximum(served_s, np.vstack([local_s[order], [0.0]]))
    totals_s = times.sum_s(times.capped(rounds_s))
    best = np.lexsort((times.sum_s(rounds_s), totals_s))[0]
    return shares * (shared_s <= rounds_s[best]).all(axis=1)


def could_help(times: RoundTimes, holding: Holdings, shares: Floats) -> NDArray[np.bool_]:
    """Whether calling the edge with one sample takes less than a device's whole movable work. It saves simulating."""
    job = times.job
    if job.scenario.edge.task == "round":  # the edge works after the device, so it must be the quicker of the two
        return shares > times.problem.each("flops_per_s")
    steps = job.scenario.training.local_steps
    least_s = steps * (times.overhead_s + job.flops_per_sample / np.where(shares > 0, shares, np.inf))
    return least_s < (holding.held - holding.pinned) * times.sample_s


def ideal_cost(times: RoundTimes, shares: Floats) -> AffineCost:
    """Device and edge working side by side with nothing to send. No placement is faster."""
    return AffineCost(times.overhead_s, times.sample_s / (1 + shares / times.problem.each("flops_per_s")))


def promising(times: RoundTimes, shares: Floats) -> Floats:
    """The shares to plan around. Round 1 waits for the longest upload, so the longest may cost more than they save."""
    problem, job = times.problem, times.job
    if not (may_withhold(job) and job.scenario.edge.keep_blocks) or problem.partial:
        return shares
    cost, local = first_cost(times, shares), times.local_cost
    round_s = cost.level_s(problem.each("samples").sum())
    offloaded = np.maximum(cost.room(round_s) - local.room(round_s), 0)
    upload_s = offloaded * job.sample_bits / problem.each("uplink_bps")
    order = np.argsort(upload_s)
    handed_back = offloaded.sum() - np.cumsum(offloaded[order])
    totals_s = upload_s[order] + problem.rounds * handed_back / (1 / cost.each_s).sum()
    return shares * (upload_s <= upload_s[order[totals_s.argmin()]])


def first_cost(times: RoundTimes, shares: Floats) -> AffineCost:
    """The cost expected of devices that hold their own samples, or their part of an even load if that is more."""
    own, ideal = holdings(times.problem, ()), ideal_cost(times, shares)
    even = ideal.integer_room(ideal.level_s(own.held.sum()))
    return _expected_cost(times, Holdings(np.maximum(own.held, even), own.pinned), shares)


def corrected_cost(times: RoundTimes, holding: Holdings, shares: Floats) -> AffineCost:
    """The cost expected near these holdings, scaled to agree with what each device's own policy does there."""
    cost, overhead_s = _expected_cost(times, holding, shares), times.overhead_s
    real_s = times.sum_s(times.table(holding, shares)) / times.problem.rounds
    if may_withhold(times.job):
        real_s = np.minimum(real_s, times.local(holding.held)[:, 0])
    expected_s = cost.start_s + cost.each_s * holding.held
    known = (holding.held > 0) & (np.minimum(real_s, expected_s) > overhead_s)
    factor = np.divide(real_s - overhead_s, expected_s - overhead_s, out=np.ones_like(real_s), where=known)
    return AffineCost(overhead_s + factor * (cost.start_s - overhead_s), factor * cost.each_s)


def _expected_cost(times: RoundTimes, holding: Holdings, shares: Floats) -> AffineCost:
    """A line for each device's mean round, true near these holdings, with the work that its policy would offload."""
    pinned, movable = holding.pinned.astype(float), np.maximum(holding.held - holding.pinned, 1.0)
    near_s, far_s = (_mean_round_s(times, pinned, count, shares) for count in (movable, movable * (1 + SPAN)))
    each_s = np.maximum((far_s - near_s) / (SPAN * movable), ideal_cost(times, shares).each_s)
    return AffineCost(near_s - each_s * (pinned + movable), each_s)


def _mean_round_s(times: RoundTimes, pinned: Floats, movable: Floats, shares: Floats) -> Floats:
    """`Offloader` in the limit of fine blocks, for all devices at once. Times here are sums over a round's steps."""
    problem, job = times.problem, times.job
    training, edge = job.scenario.training, job.scenario.edge
    uplink_bps, in_turn = np.maximum(problem.each("uplink_bps"), 1 / NEVER_S), edge.task == "round"
    steps = training.local_steps * (np.ceil((pinned + movable) / training.batch_size) if training.batch_size else 1)
    calls = 0 if in_turn else steps
    call_s = calls * times.overhead_s
    uploads = 1 / times.visits if edge.keep_blocks else 1 if in_turn else training.local_steps
    upload_s = movable * job.sample_bits / uplink_bps * uploads
    edge_s = movable * training.local_steps * job.flops_per_sample / np.where(shares > 0, shares, np.inf)
    remote_s, after_s = (upload_s, edge_s) if in_turn else (upload_s + edge_s, 0.0)
    local_s = movable * times.sample_s

    def delay_s(offloaded: Floats) -> Floats:
        beside_s = (offloaded > 0) * call_s + offloaded * remote_s
        return np.maximum((1 - offloaded) * local_s, beside_s) + offloaded * after_s

    if edge.policy == "random":
        chosen_s = delay_s(RANDOM_SHARES).mean(axis=0)
    else:
        even = np.maximum(local_s - call_s, 0) / (local_s + remote_s)
        options = np.array([np.ones_like(even)] if edge.policy == "all" else [0 * even, even, np.ones_like(even)])
        send_s = (options > 0) * calls * job.model_bits / uplink_bps + options * upload_s
        energy_j = problem.each("cpu_power_w") * (1 - options) * local_s + problem.each("tx_power_w") * send_s
        chosen_s = (delay_s(options) + edge.energy_weight * energy_j).argmin(axis=0).choose(delay_s(options))
    return times.overhead_s + pinned * times.sample_s + np.where(shares > 0, chosen_s, local_s)
