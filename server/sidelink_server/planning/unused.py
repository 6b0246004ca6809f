"""Why a plan makes no use of D2D or of the edge, though the scenario has it on."""

import numpy as np

from sidelink_server.planning import edge
from sidelink_server.planning.pricing import Priced, Pricer


def reasons(pricer: Pricer, plan: Priced) -> tuple[str, ...]:
    scenario, lines = pricer.problem.job.scenario, []
    if scenario.d2d.policy != "off" and not plan.moves:
        lines.append(f"D2D is on, but moves nothing: {_d2d(pricer, plan)}")
    if scenario.edge.policy != "off" and not scenario.training.centralised and not plan.shares.any():
        lines.append(f"The edge is on, but goes unused: {_edge(pricer, plan)}")
    return tuple(lines)


def _d2d(pricer: Pricer, plan: Priced) -> str:
    problem, scenario = pricer.problem, pricer.problem.job.scenario
    lenders = problem.each("samples") > problem.each("private")
    if not lenders.any():
        return "every sample is private"
    if not problem.budget:
        return "d2d.budget allows no sample to move"
    if not pricer.bps[lenders].any():
        return "no device with samples to lend has a link to a peer that is online and may borrow them"
    if ":" in scenario.d2d.policy:
        return f"{scenario.d2d.policy} asked for no loan"
    if np.isclose(plan.round_s, scenario.training.deadline_s or -1):
        return "the rounds would last until training.deadline_s anyway"
    sender = int(np.argmax(plan.table[:, -1] * lenders * pricer.bps.any(axis=1)))
    sending_s = problem.profiles[sender].samples * problem.job.sample_bits / max(1e-300, pricer.bps[sender].max())
    name = problem.profiles[sender].name
    return (
        f"no loan is expected to save clearly more than its transfer takes. The slowest lender, {name}, "
        f"needs {sending_s:.3g} s to send its shard on its best link, and the rounds take {plan.total_s:.3g} s"
    )


def _edge(pricer: Pricer, plan: Priced) -> str:
    problem, times = pricer.problem, pricer.times
    if not problem.job.edge_on:
        return 'this model\'s gradient is not a sum over samples, so a step cannot be split; try edge.task = "round"'
    users = (edge.offered(problem) > 0) & (plan.holding.held > plan.holding.pinned)
    if not users.any():
        return "no device has samples that may go there (private_fraction, uses_edge)"
    if edge.could_help(times, plan.holding, edge.offered(problem) * users).any():
        return "uploading the samples would take longer than it saves the devices that rounds wait for"
    if problem.job.scenario.edge.task == "round":
        return "a device's share of it is no quicker than the device"
    return 'sending the model there and back for a step takes longer than computing the step; try edge.task = "round"'
