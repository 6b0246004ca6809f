"""The planner: propose loans under the D2D policy, forecast each proposal with the edge, and keep the fastest."""

import importlib
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from sidelink_server.planning import edge, own_policy
from sidelink_server.planning.checks import BadPlan, check
from sidelink_server.planning.forecast import Forecaster, Holdings, holdings, standing
from sidelink_server.planning.links import transfer_s
from sidelink_server.planning.plan import Floats, Move, Plan, PlanningProblem
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import RunError
from sidelink_shared.offload.policies import load_policy

if TYPE_CHECKING:
    from sidelink_server.planning.proposer import Proposer

MOST_PASSES = 4  # of planning with the edge, forecasting, and correcting each device's pace
MOST_FORECASTS = 600  # of single devices over those passes, which leaves large fleets fewer
WORTHWHILE = 0.99  # another pass must promise rounds this much shorter


@dataclass(frozen=True)
class Candidate:
    moves: tuple[Move, ...]
    holding: Holdings
    shares: Floats
    table: Floats
    transfer_s: float
    total_s: float


def warm_up(scenario: Scenario) -> None:
    """Load the solvers and the network that this scenario needs, which takes far longer than most plans."""
    load_policy(scenario)
    if scenario.d2d.policy != "off":
        importlib.import_module("sidelink_server.planning.proposer")


def make_plan(question: PlanningProblem) -> Plan:
    """The loans and edge shares for rounds `first_round` to the last."""
    warm_up(question.job.scenario)
    started = time.perf_counter()
    question = replace(question, delivered=standing(question, question.delivered))
    forecaster = Forecaster(question)
    own = holdings(question, ())
    if question.job.scenario.d2d.policy == "off":
        best, bound_s = _price(forecaster, (), 0.0), _ideal_s(forecaster, ())
    else:
        best, bound_s = _with_d2d(forecaster)
    names = list(question.positions)
    return Plan(
        moves=best.moves,
        edge_flops_per_s={name: share for name, share in zip(names, best.shares.tolist(), strict=True) if share},
        held=dict(zip(names, best.holding.held.tolist(), strict=True)),
        round_s=dict(zip(names, best.table[:, -1].tolist(), strict=True)),
        transfer_s=best.transfer_s,
        modelled_s=best.total_s,
        baseline_s=forecaster.total_s(forecaster.local(own.held)),
        bound_s=min(bound_s, best.total_s),  # a plan that meets the bound can differ from it by rounding
        solve_s=time.perf_counter() - started,
    )


def _with_d2d(forecaster: Forecaster) -> tuple[Candidate, float]:
    from sidelink_server.planning.proposer import Proposer

    question, policy = forecaster.question, forecaster.job.scenario.d2d.policy
    proposer, shares = Proposer(question), edge.offered(question)
    if policy not in ("balance", "mix"):
        moves = own_policy.ask(question, proposer.bps, edge.first_pace(forecaster, shares))
        return _better(forecaster, proposer, None, moves), proposer.bound_s(edge.ideal_pace(forecaster, shares))
    local = forecaster.local_pace
    bound_s = proposer.bound_s(local)
    edge_off = proposer.fork()  # so that the joint plan is held against the very plan that the edge being off gives
    best = _joint(forecaster, proposer, edge.promising(forecaster, shares)) if shares.any() else None
    if best is None or best.total_s > bound_s:
        best = _better(forecaster, proposer, best, edge_off.finish(edge_off.balance(local), local))
    if policy == "balance":
        best = _better(forecaster, proposer, best, ())
    try:
        check(question, proposer.bps, best.moves)
    except BadPlan as fault:
        raise RunError(f"planning failed: {fault}") from None
    return best, proposer.bound_s(edge.ideal_pace(forecaster, shares)) if shares.any() else bound_s


def _joint(forecaster: Forecaster, proposer: "Proposer", shares: Floats) -> Candidate:
    """Balance for the pace expected with the edge, see what devices would really do, and correct the pace."""
    question = forecaster.question
    pace = edge.first_pace(forecaster, shares)
    best = latest = _better(forecaster, proposer, None, proposer.finish(proposer.balance(pace), pace))
    for _ in range(min(MOST_PASSES, MOST_FORECASTS // len(shares)) - 1):
        pace = edge.corrected_pace(forecaster, latest.holding, shares)
        worthwhile_s = WORTHWHILE * (latest.total_s - latest.transfer_s) / question.rounds
        if pace.level_s(latest.holding.held.sum()) > worthwhile_s:
            break
        balanced = proposer.balance(pace)
        if pace.slowest_s(holdings(question, balanced).held) > worthwhile_s:
            break
        latest = _better(forecaster, proposer, None, proposer.finish(balanced, pace))
        best = min(best, latest, key=lambda candidate: candidate.total_s)
    return best


def _better(forecaster: Forecaster, proposer: "Proposer", best: Candidate | None, moves: tuple[Move, ...]) -> Candidate:
    """The faster of `best` and these moves, which are forecast only if they stand a chance."""
    if best and best.moves == moves:
        return best
    sending_s = transfer_s(forecaster.question, proposer.bps, moves)
    if best and sending_s + _ideal_s(forecaster, moves) >= best.total_s:
        return best
    candidate = _price(forecaster, moves, sending_s)
    return best if best and best.total_s <= candidate.total_s else candidate


def _ideal_s(forecaster: Forecaster, moves: tuple[Move, ...]) -> float:
    """No rounds under these loans are faster."""
    question = forecaster.question
    round_s = edge.ideal_pace(forecaster, edge.offered(question)).slowest_s(holdings(question, moves).held)
    return forecaster.total_s(np.array([[round_s]]))


def _price(forecaster: Forecaster, moves: tuple[Move, ...], sending_s: float) -> Candidate:
    holding = holdings(forecaster.question, moves)
    shares = np.where(holding.held > holding.pinned, edge.offered(forecaster.question), 0.0)
    if edge.may_withhold(forecaster.job):
        shares = edge.worthwhile(forecaster, holding, shares)
    table = forecaster.table(holding, shares)
    return Candidate(moves, holding, shares, table, sending_s, sending_s + forecaster.total_s(table))
