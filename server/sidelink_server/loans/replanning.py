"""The coordinator's state, what events make of it, and when it calls for a new plan. Nothing here talks to a device."""

from collections.abc import Collection, Iterable

from pydantic import BaseModel

from sidelink_server.loans.estimates import Estimate
from sidelink_server.loans.ledger import Entry
from sidelink_shared.config.job import Job
from sidelink_shared.system.profile import Profile

_DRIFT = 0.1  # of a round: a smaller change in one device's time is not worth a new plan
_NEWCOMERS = 0.2  # of the devices that can be drawn: fewer that no plan has counted on are not worth one either


class CoordinatorState(BaseModel):
    """The coordinator's memory, which a checkpoint keeps."""

    plan_version: int = 0  # counts orders, so that a device that missed one is found out
    loans: list[Entry] = []
    held: dict[str, int] = {}
    shares: dict[str, float] = {}  # of the edge, as planned. A device without one keeps its work
    round_s: float = 0.0
    estimates: dict[str, Estimate] = {}
    without_edge: set[str] = set()
    broken_links: dict[str, set[str]] = {}
    unplanned: set[str] = set()  # offline when a plan was last weighed, or at either end of a loan that was recalled
    rested: set[str] = set()  # not drawn, though they hold a few private samples


def after_joins_and_leaves(state: CoordinatorState, names: Collection[str]) -> CoordinatorState:
    """Owners take back what they lent these devices, and all that was known of them is forgotten."""
    gone = set(names)
    return state.model_copy(
        update={
            "loans": [loan for loan in state.loans if loan.owner not in gone and loan.borrower not in gone],
            "estimates": {name: estimate for name, estimate in state.estimates.items() if name not in gone},
            "broken_links": {owner: ends - gone for owner, ends in state.broken_links.items() if owner not in gone},
            "without_edge": state.without_edge - gone,
            "rested": state.rested - gone - _owners(state, gone),
        }
    )


def after_failed_links(state: CoordinatorState, links: Iterable[tuple[str, str]]) -> CoordinatorState:
    broken = dict(state.broken_links)
    for owner, borrower in links:
        broken[owner] = broken.get(owner, set()) | {borrower}
    return state.model_copy(update={"broken_links": broken})


def after_long_absences(state: CoordinatorState, names: Collection[str]) -> CoordinatorState:
    """What these devices borrowed returns to its owners. What they lent stays where it can still be trained on."""
    loans = [loan for loan in state.loans if loan.borrower not in names]
    owners = _owners(state, names)
    changes = {"loans": loans, "unplanned": state.unplanned | owners | set(names), "rested": state.rested - owners}
    return state.model_copy(update=changes)


def _owners(state: CoordinatorState, borrowers: Collection[str]) -> set[str]:
    return {loan.owner for loan in state.loans if loan.borrower in borrowers}


def as_believed(state: CoordinatorState, profile: Profile, present: Iterable[str]) -> Profile:
    """The profile that the planner is shown."""
    changes: dict[str, object] = {}
    if estimate := state.estimates.get(profile.name):
        changes["flops_per_s"] = profile.flops_per_s / estimate.cpu.slowness
        changes["uplink_bps"] = profile.uplink_bps / estimate.uplink.slowness
    if profile.name in state.without_edge:
        changes["uses_edge"] = False
    if broken := state.broken_links.get(profile.name):
        allowed = present if profile.lends_to is None else profile.lends_to
        changes["lends_to"] = tuple(peer for peer in allowed if peer not in broken)
    return profile.model_copy(update=changes) if changes else profile


def has_drifted(state: CoordinatorState, job: Job, profile: Profile) -> bool:
    """Whether the device's round, as now believed, differs much from the one that was planned for."""
    if not (estimate := state.estimates.get(profile.name)):
        return False
    passes = job.scenario.training.local_steps
    calls = passes if profile.name in state.shares and job.scenario.edge.task == "step" else 0
    compute_s = passes * job.flops_per_sample * state.held[profile.name] / profile.flops_per_s
    sending_s = (job.upload_bits + calls * job.model_bits) / profile.uplink_bps
    cpu, uplink = estimate.planned
    change_s = compute_s * abs(estimate.cpu.slowness - cpu) + sending_s * abs(estimate.uplink.slowness - uplink)
    return change_s > _DRIFT * state.round_s


def left_out(state: CoordinatorState, offline: Collection[str]) -> set[str]:
    """The devices that a plan made now cannot count on, and whose return may call for another.

    Where no loan has paid, a device is looked at only once, so that slow links are not planned for again and again.
    """
    if not state.held:
        return set(offline)
    borrowers = {loan.borrower for loan in state.loans}
    could_lend = {name for name, held in state.held.items() if held and state.loans} - borrowers - state.rested
    return (state.unplanned | could_lend).intersection(offline)


def has_newcomers(state: CoordinatorState, offline: Collection[str]) -> bool:
    """Devices that hold nothing are never drawn, so a few newcomers can make up much of a cohort."""
    drawn = {name for name, held in state.held.items() if held}.difference(offline, state.rested)
    return len(state.unplanned.difference(offline)) >= max(1, _NEWCOMERS * len(drawn))
