"""The coordinator: it plans, has the samples moved, hands out the ledger, and plans again when that pays."""

import math
import zlib
from collections.abc import Callable, Iterable

import numpy as np

from sidelink_server.loans import estimates, replanning, transfers
from sidelink_server.loans.ledger import Ledger
from sidelink_server.loans.link_probe import LinkProbe
from sidelink_server.loans.replanning import CoordinatorState
from sidelink_server.planning import resting
from sidelink_server.planning.forecast import forecast
from sidelink_server.planning.plan import Plan, PlanningProblem
from sidelink_server.planning.planner import better_plan, make_plan
from sidelink_server.planning.uncertainty import trace_slowness
from sidelink_server.record.holdings import write_holdings
from sidelink_server.record.recorder import Recorder
from sidelink_server.record.rows import Transfers
from sidelink_server.rounds.fleet_world import FleetWorld
from sidelink_server.rounds.flight import Flight, Member
from sidelink_server.rounds.membership import Membership
from sidelink_shared.config.data import TraceSource
from sidelink_shared.config.job import Job
from sidelink_shared.offload.steps import steps_per_pass
from sidelink_shared.system import clock, host
from sidelink_shared.transport.orders import Assign, Assigned

_MOST_TIMELINES = 5_000  # laid out for `planned_s`, which must cost a run little
_TRACE_SLACK = 2.0  # on that range, which is taken from a sample of its moments
_EXCHANGE_S = 0.0005  # roughly what a message and its reply cost the host


class Coordinator:
    def __init__(
        self, job: Job, membership: Membership, world: FleetWorld, recorder: Recorder, state: CoordinatorState
    ) -> None:
        self.job, self._membership, self._world, self._recorder, self.state = job, membership, world, recorder, state
        self._probe = LinkProbe(job, membership)
        self._replans = job.scenario.d2d.policy != "off" and job.scenario.d2d.replan
        self._drifted = False
        self._usual: dict[TraceSource, tuple[float, float]] = {}  # the range of each trace's slowness
        self._orders: dict[str, Assign] = {}  # the last that each device was given
        self.assigned: dict[str, Assigned] = {}  # and its answer
        self.plan_versions: dict[str, int] = {}
        self.members: dict[str, Member] = {}  # a new dict whenever any of them changes

    def arrange(self, first_round: int, at_s: float, account: Transfers, at_edge: Callable[[str], int]) -> None:
        """Make sure that, from `first_round` on, exactly one present device trains on each of their samples.

        `at_s` is the modelled time before the transfers in `account`, and `at_edge` gives a device's paid-for blocks.
        """
        began, sending_s = clock.now(), account.measured_s
        self._membership.refresh()
        stale = bool(self._membership.changed)
        if not stale and not self._world.always_online:
            self._recall(first_round, at_s + account.modelled_s)
            stale = bool(self._membership.changed)
        if not stale and self.state.rested and not resting.allowed(self.job.scenario, first_round):
            self._recorder.event("devices_woken", None, "half of the rounds have passed, so no device rests any more")
            self.state.rested = set()
            self._assign(first_round)
        if not stale and self._replans:
            stale = self._reconsider(first_round, at_s, account, at_edge)
        while stale:
            self._forget(self._membership.take_changes())
            problem = self._problem(first_round, at_s + account.modelled_s)
            plan = make_plan(problem)
            self._announce(problem, plan)
            stale = self._adopt(problem, plan, account)
        self._drifted = False
        self._recorder.totals.plan_s += clock.now() - began - (account.measured_s - sending_s)

    def restore(self, first_round: int) -> None:
        """After a restart, put back the arrangement of the checkpoint. `arrange` deals with whoever differs."""
        membership = self._membership
        membership.changed = membership.nodes.keys() ^ self.state.held.keys()
        self.state = replanning.after_joins_and_leaves(self.state, membership.changed)
        self.state.plan_version += 1
        ledger = self._ledger()
        membership.changed |= transfers.deliver_again(membership, ledger, self.state.plan_version)
        self.state.loans = list(ledger.entries.values())
        if not membership.changed:
            self.job = self._probe.measured()[0]
            self._assign(first_round)
            self._drifted = any(self._has_drifted(name) for name in self.state.estimates if name in membership.nodes)

    def next_recall_s(self) -> float:
        """When the next borrower, if it stays offline, will have been away for long."""
        return min(self._recalls_s().values(), default=math.inf)

    def observe(self, flights: Iterable[Flight]) -> None:
        """Learn from the invitations that have ended."""
        scenario, state = self.job.scenario, self.state
        if scenario.d2d.policy == "off" and not self.job.edge_on:
            return
        for flight in flights:
            if not (report := flight.report) or (name := flight.device) not in self._membership.nodes:
                continue
            if report.edge_failure and name not in state.without_edge:
                self._recorder.event("edge_lost", name, f"it computes locally: {report.edge_failure}")
                state.without_edge.add(name)
            elif not report.edge_failure and name in state.without_edge and report.components_offloaded:
                self._recorder.event("edge_back", name, "it offloads again")
                state.without_edge.remove(name)
            profile, estimate = flight.member.profile, state.estimates.setdefault(name, estimates.Estimate())
            if report.s_per_flop:
                steps = scenario.training.local_steps * steps_per_pass(self.job, report.samples)
                noise = estimates.cpu_noise(scenario, steps)
                estimate.cpu.read(report.s_per_flop * profile.flops_per_s, noise, -(noise**2) / 2)
            if slowness := report.uplink_slowness:
                trace = self._world.specs[profile.index].uplink_trace if scenario.runtime.clock != "host" else None
                if trace and self._is_usual(trace, slowness / estimate.uplink.slowness):
                    slowness = estimate.uplink.slowness
                estimate.uplink.read(slowness, estimates.uplink_noise(scenario, bool(trace)))
            self._drifted = self._drifted or self._has_drifted(name)

    def _is_usual(self, trace: TraceSource, slowness: float) -> bool:
        """Every plan allows for a trace's own dips, and they pass, so one of them is no sign of a lasting change."""
        if trace not in self._usual:
            usual = trace_slowness(trace, "uplink", self.job.upload_bits)
            self._usual[trace] = usual.min() / _TRACE_SLACK, usual.max() * _TRACE_SLACK
        least, most = self._usual[trace]
        return least <= slowness <= most

    def _has_drifted(self, name: str) -> bool:
        return replanning.has_drifted(self.state, self.job, self._membership.known[name].profile)

    def _ledger(self) -> Ledger:
        return Ledger(self.job.shape.labels, self.state.loans)

    def _offline(self, at_s: float) -> frozenset[str]:
        return frozenset(self._world.specs[n].name for n in np.flatnonzero(~self._world.online(at_s)).tolist())

    def _recalls_s(self, at_s: float = 0.0) -> dict[str, float]:
        online, known = self._world.online(at_s), self._membership.known
        borrowers = {loan.borrower: known[loan.borrower].profile.index for loan in self.state.loans}
        after_s = self.job.scenario.d2d.recall_after_s
        return {name: float(self._world.since_s[n]) + after_s for name, n in borrowers.items() if not online[n]}

    def _recall(self, first_round: int, at_s: float) -> None:
        if absent := [name for name, recall_s in self._recalls_s(at_s).items() if recall_s <= at_s]:
            for name in absent:
                self._recorder.event("loans_recalled", name, "it has been offline for long, so its loans have ended")
            self.state = replanning.after_long_absences(self.state, absent)
            self.state.plan_version += 1
            self._assign(first_round)

    def _reconsider(self, first_round: int, at_s: float, account: Transfers, at_edge: Callable[[str], int]) -> bool:
        """Change the plan if speeds have changed or devices have come online, and it pays. True if that went wrong."""
        at_s += account.modelled_s
        newcomers = bool(self.state.unplanned) and replanning.has_newcomers(self.state, self._offline(at_s))
        if not (self._drifted or newcomers):
            return False
        problem = self._problem(first_round, at_s)
        blocks = {name: at_edge(name) for name in self.members}
        if not (found := better_plan(problem, self.state.shares, self.state.rested, blocks)):
            return False
        plan, gain = found
        cause = "devices have come online" if newcomers else "speeds have changed"
        self._recorder.event("replanned", None, f"{cause}; the new plan should save {gain:.0%} of the time left")
        return self._adopt(problem, plan, account)

    def _forget(self, changed: set[str]) -> None:
        self.state = replanning.after_joins_and_leaves(self.state, changed)
        self._probe.forget(changed)
        for name in changed:
            self._orders.pop(name, None)

    def _problem(self, first_round: int, at_s: float) -> PlanningProblem:
        state = self.state
        self.job, profiles = self._probe.measured()
        for estimate in state.estimates.values():
            estimate.planned = (estimate.cpu.slowness, estimate.uplink.slowness)
        believed = tuple(replanning.as_believed(state, profile, self._membership.nodes) for profile in profiles)
        offline = self._offline(at_s)
        state.unplanned = replanning.left_out(state, offline)
        moves = self._ledger().moves()
        return PlanningProblem(self.job, believed, first_round, moves, offline, at_s, self._world.specs)

    def _announce(self, problem: PlanningProblem, plan: Plan) -> None:
        totals, scenario = self._recorder.totals, self.job.scenario
        if totals.planned_s is not None:
            self._recorder.event("replanned", None, f"planned again for {len(plan.held)} devices")
            return
        totals.planned_s = forecast(problem, plan, _MOST_TIMELINES, baseline=False).modelled_s
        totals.unused = list(plan.unused)
        if scenario.runtime.clock != "emulated" or not self._membership.links.local:
            return
        steps, known = scenario.training.local_steps, self._membership.known
        work_s = sum(steps * held * known[name].host_s_per_sample for name, held in plan.held.items())
        work_s += _EXCHANGE_S * (len(plan.held) + steps * len(plan.edge_flops_per_s))
        needed_s = work_s * scenario.invited / scenario.device_count / host.cores()
        if needed_s > (allowed_s := max(plan.round_s.values()) / scenario.runtime.speed):
            self._recorder.event(
                "host_too_slow",
                None,
                f"this host needs about {needed_s:.2g} s for a round that should take {allowed_s:.2g} s, so measured "
                "times will run long; lower --speed or use --clock virtual",
            )

    def _adopt(self, problem: PlanningProblem, plan: Plan, account: Transfers) -> bool:
        """Carry out a plan. True if a device or a link failed on the way, so that another plan is needed."""
        state, membership, ledger = self.state, self._membership, self._ledger()
        state.plan_version += 1
        state.shares, state.round_s = plan.edge_flops_per_s, max(plan.round_s.values())
        missing, failed = ledger.cut_to(plan.moves), transfers.Failed()
        if missing:
            failed = transfers.carry_out(problem, missing, membership, self._world, ledger, state.plan_version, account)
        for move, cause in failed:
            self._recorder.event("transfer_failed", move.sender, f"its loan to {move.receiver} failed: {cause}")
        membership.refresh()
        ledger.end_loans_of(membership.changed)
        state.loans = list(ledger.entries.values())
        self.state = replanning.after_failed_links(state, [(move.sender, move.receiver) for move, _ in failed])
        self._rest(plan)
        self._assign(problem.first_round)
        membership.refresh()
        return bool(failed or membership.changed)

    def _rest(self, plan: Plan) -> None:
        """Only those rest whose loans have all arrived."""
        lent, known = self._ledger().lent(), self._membership.known
        kept = {name: known[name].profile.samples - len(lent.get(name, ())) for name in plan.rested}
        rested = {name for name, samples in kept.items() if samples == plan.held[name]}
        if rested - self.state.rested:
            samples = sum(kept[name] for name in rested)
            self._recorder.event(
                "devices_rested",
                None,
                f"{len(rested)} devices have lent all but {samples:,} private samples, and are not drawn until round "
                f"{self.job.scenario.training.rounds // 2 + 1}, so nobody trains on those: {', '.join(sorted(rested))}",
            )
        self.state.rested = rested

    def _assign(self, first_round: int) -> None:
        """Tell each device whose part of the ledger has changed."""
        state, membership, ledger = self.state, self._membership, self._ledger()
        lent, borrowed, centralised = ledger.lent(), ledger.borrowed(), self.job.scenario.training.centralised
        orders = {}
        for name in membership.nodes:
            wanted = (lent.get(name, []), borrowed.get(name, {}), centralised or name in state.shares)
            if not (old := self._orders.get(name)) or name in membership.changed or wanted != _terms(old):
                terms = dict(zip(("lent", "borrowed", "uses_edge"), wanted, strict=True))
                orders[name] = Assign(plan_version=state.plan_version, **terms)
        answers = membership.ask(orders, Assigned)
        self._orders |= orders
        self.plan_versions |= dict.fromkeys(orders, state.plan_version)
        everyone = self.assigned | answers
        self.assigned = {name: everyone[name] for name in membership.nodes if name in everyone}
        state.held = {name: len(answer.rows) for name, answer in self.assigned.items()}
        self.members = {
            name: Member(membership.known[name].profile, len(answer.rows), len(answer.movable), _layout(answer))
            for name, answer in self.assigned.items()
        } | {name: Member(membership.known[name].profile, 0) for name in state.rested & self.assigned.keys()}
        write_holdings(self._recorder.folder, self.job, first_round, membership.known, self.assigned)


def _terms(order: Assign) -> tuple[object, ...]:
    return order.lent, order.borrowed, order.uses_edge


def _layout(answer: Assigned) -> int:
    return zlib.crc32(np.array(answer.movable).data) if answer.movable else 0
