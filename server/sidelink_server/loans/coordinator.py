"""The coordinator: it plans, has the samples moved, hands out the ledger, and plans again when that pays."""

import os
from collections.abc import Mapping

from pydantic import BaseModel

from sidelink_server.loans import link_probe, transfers
from sidelink_server.loans.estimates import Estimate
from sidelink_server.loans.ledger import Entry, Ledger
from sidelink_server.planning.forecast import forecast_s
from sidelink_server.planning.plan import Plan, PlanningProblem
from sidelink_server.planning.planner import make_plan
from sidelink_server.record.holdings import write_holdings
from sidelink_server.record.recorder import Recorder, Transfers
from sidelink_server.rounds.membership import Membership
from sidelink_shared.config.job import Job
from sidelink_shared.system import clock
from sidelink_shared.system.profile import Profile, broadcast_s
from sidelink_shared.transport import orders
from sidelink_shared.transport.orders import Assign, Assigned, Report

_DRIFT = 0.1  # of a round: a smaller change in one device's time is not worth a new plan
_WORTHWHILE = 0.02  # of the time left: a smaller gain is within the noise of the estimates
_EXCHANGE_S = 0.0005  # roughly what a message and its reply cost the host


class CoordinatorState(BaseModel):
    """The coordinator's memory, which a checkpoint keeps."""

    epoch: int = 0  # counts orders, so that a device that missed one is found out
    loans: list[Entry] = []
    held: dict[str, int] = {}
    shares: dict[str, float] = {}
    round_s: float = 0.0
    at_edge: dict[str, str] = {}
    estimates: dict[str, Estimate] = {}
    planned_speeds: dict[str, tuple[float, float]] = {}
    without_edge: set[str] = set()
    broken_links: dict[str, set[str]] = {}


class Coordinator:
    def __init__(self, job: Job, membership: Membership, recorder: Recorder, standing: CoordinatorState) -> None:
        self._job, self._membership, self._recorder, self.now = job, membership, recorder, standing
        self._ledger = Ledger(job.shape.labels, standing.loans)
        self._survey = link_probe.Survey(job, membership)
        self._drifted = False

    def standing(self) -> CoordinatorState:
        self.now.loans = list(self._ledger.entries.values())
        return self.now

    def arrange(self, first_round: int, account: Transfers) -> None:
        """Make sure that, from `first_round` on, exactly one present device trains on each of their samples."""
        began, sending_s = clock.now(), account.measured_s
        self._membership.refresh()
        stale = bool(self._membership.changed)
        if not stale and self._drifted:
            stale = self._follow_drift(first_round, account)
        while stale:
            self._forget_changed()
            question = self._question(first_round)
            plan = make_plan(question)
            self._announce(plan)
            stale = self._adopt(question, plan, account)
        self._drifted = False
        self._recorder.totals.plan_s += clock.now() - began - (account.measured_s - sending_s)

    def restore(self, first_round: int) -> None:
        """After a restart, put back the arrangement of the checkpoint. `arrange` deals with whoever differs."""
        membership = self._membership
        membership.changed = membership.nodes.keys() ^ self.now.held.keys()
        self._ledger.end_loans_of(membership.changed)
        self.now.epoch += 1
        if not transfers.deliver_again(membership, self._ledger, self.now.epoch):
            membership.changed.add("")  # no device's name: it only asks for a new plan
        if not membership.changed:
            self._assign(first_round, self.now.at_edge)
            self._drifted = any(map(self._has_drifted, self.now.held))

    def observe(self, reports: Mapping[str, Report]) -> None:
        now = self.now
        for name, report in reports.items():
            if report.status == "absent":
                continue
            now.at_edge[name] = report.at_edge
            if report.edge_failure and name not in now.without_edge:
                self._recorder.event("edge_lost", name, f"it computes locally: {report.edge_failure}")
                now.without_edge.add(name)
            elif not report.edge_failure and name in now.without_edge and report.components_offloaded:
                self._recorder.event("edge_back", name, "it offloads again")
                now.without_edge.remove(name)
            now.estimates[name].read(report)
            self._drifted = self._drifted or self._has_drifted(name)

    def _has_drifted(self, name: str) -> bool:
        job, now = self._job, self.now
        if job.scenario.d2d.policy == "off" or not job.scenario.d2d.replan:
            return False
        flops_per_s, uplink_bps = now.planned_speeds[name]
        estimate, steps = now.estimates[name], job.scenario.training.local_steps
        flops, uploads = steps * job.flops_per_sample * now.held[name], 1 + steps * (name in now.shares)
        change_s = flops * abs(1 / estimate.cpu.value - 1 / flops_per_s)
        change_s += uploads * job.model_bits * abs(1 / estimate.uplink.value - 1 / uplink_bps)
        return change_s > _DRIFT * now.round_s

    def _follow_drift(self, first_round: int, account: Transfers) -> bool:
        """Change the plan if its gain over the rounds left exceeds its transfer. True if that went wrong."""
        question = self._question(first_round)
        plan = make_plan(question)
        staying_s = forecast_s(question, question.delivered, self.now.shares, self.now.at_edge)
        if plan.modelled_s > (1 - _WORTHWHILE) * staying_s:
            return False
        gain = f"{plan.modelled_s:.4g} s for the rounds left, against {staying_s:.4g} s"
        self._recorder.event("replanned", None, f"speeds have changed; the new plan takes {gain}")
        return self._adopt(question, plan, account)

    def _forget_changed(self) -> None:
        now, changed = self.now, self._membership.changed
        self._ledger.end_loans_of(changed)
        now.estimates = {name: estimate for name, estimate in now.estimates.items() if name not in changed}
        now.broken_links = {owner: ends - changed for owner, ends in now.broken_links.items() if owner not in changed}
        now.without_edge -= changed
        self._survey.forget(changed)
        changed.clear()

    def _question(self, first_round: int) -> PlanningProblem:
        job, profiles = self._survey.measured()
        profiles = tuple(map(self._as_believed, profiles))
        self.now.planned_speeds = {profile.name: (profile.flops_per_s, profile.uplink_bps) for profile in profiles}
        return PlanningProblem(job, profiles, first_round, self._ledger.moves())

    def _as_believed(self, profile: Profile) -> Profile:
        name, now = profile.name, self.now
        estimate = now.estimates.setdefault(name, Estimate.of(profile))
        changes: dict[str, object] = {"flops_per_s": estimate.cpu.value, "uplink_bps": estimate.uplink.value}
        if name in now.without_edge:
            changes["uses_edge"] = False
        if broken := now.broken_links.get(name):
            allowed = self._membership.nodes if profile.lends_to is None else profile.lends_to
            changes["lends_to"] = tuple(peer for peer in allowed if peer not in broken)
        return profile.model_copy(update=changes)

    def _announce(self, plan: Plan) -> None:
        totals, runtime = self._recorder.totals, self._job.scenario.runtime
        if totals.planned_s is not None:
            self._recorder.event("replanned", None, f"planned again for {len(plan.held)} devices")
            return
        totals.planned_s, totals.baseline_s = plan.modelled_s, plan.baseline_s
        steps, known = self._job.scenario.training.local_steps, self._membership.known
        work_s = sum(steps * held * known[name].host_s_per_sample for name, held in plan.held.items())
        work_s += _EXCHANGE_S * (len(plan.held) + steps * len(plan.edge_flops_per_s))
        needed_s, allowed_s = work_s / (os.cpu_count() or 1), max(plan.round_s.values()) / runtime.speed
        if runtime.clock == "emulated" and self._membership.local and needed_s > allowed_s:
            self._recorder.event(
                "host_too_slow",
                None,
                f"this host needs about {needed_s:.2g} s for a round that should take {allowed_s:.2g} s, so measured "
                "times will run long; lower --speed or use --clock virtual",
            )

    def _adopt(self, question: PlanningProblem, plan: Plan, account: Transfers) -> bool:
        """Carry out a plan. True if a device or a link failed on the way, so that another plan is needed."""
        now, membership = self.now, self._membership
        now.epoch += 1
        now.shares, now.round_s = plan.edge_flops_per_s, max(plan.round_s.values())
        missing = self._ledger.cut_to(plan.moves)
        failed = transfers.carry_out(question, missing, membership, self._ledger, now.epoch, account) if missing else []
        for move, cause in failed:
            now.broken_links.setdefault(move.sender, set()).add(move.receiver)
            self._recorder.event("transfer_failed", move.sender, f"its loan to {move.receiver} failed: {cause}")
        membership.refresh()
        self._ledger.end_loans_of(membership.changed)
        self._assign(question.first_round, {})
        membership.refresh()
        return bool(failed or membership.changed)

    def _assign(self, first_round: int, at_edge: Mapping[str, str]) -> None:
        now, membership = self.now, self._membership
        lent, borrowed = self._ledger.lent(), self._ledger.borrowed()
        down_s = broadcast_s(self._job, [membership.known[name].profile for name in membership.nodes])
        bodies = {
            name: Assign(
                epoch=now.epoch,
                lent=lent.get(name, []),
                borrowed=borrowed.get(name, {}),
                edge_flops_per_s=now.shares.get(name, 0.0),
                down_s=down_s,
                at_edge=at_edge.get(name),
            )
            for name in membership.nodes
        }
        held = membership.ask(orders.ASSIGN, bodies, Assigned)
        now.held, now.at_edge = {name: len(answer.rows) for name, answer in held.items()}, dict(at_edge)
        write_holdings(self._recorder.folder, self._job, first_round, membership.known, held)
