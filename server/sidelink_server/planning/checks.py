"""The arithmetic that every plan must pass, ours or a user's. It trusts no solver."""

from collections.abc import Sequence

from sidelink_server.planning.links import undelivered
from sidelink_server.planning.plan import Floats, Move, PlanningProblem
from sidelink_shared.system.profile import Profile


class BadPlan(Exception):
    """The message names the first fault."""


def check(problem: PlanningProblem, bps: Floats, moves: Sequence[Move]) -> None:
    position = problem.positions
    loans: dict[str, dict[str, Move]] = {name: {} for name in position}
    for move in moves:
        _check_move(problem, move)
        if move.receiver in loans[move.sender]:
            raise BadPlan(f"there are two moves from {move.sender} to {move.receiver}")
        loans[move.sender][move.receiver] = move
    for sender, receiver in undelivered(problem, moves):
        if not bps[position[sender], position[receiver]]:
            raise BadPlan(f"{sender} has no link to {receiver}, or may not lend to it")
    for profile in problem.profiles:
        _check_lender(problem, profile, list(loans[profile.name].values()))
    if (moved := sum(move.samples for move in moves)) > problem.budget:
        raise BadPlan(f"{moved:,} samples would move, but d2d.budget allows {problem.budget:,}")


def _check_move(problem: PlanningProblem, move: Move) -> None:
    for name in (move.sender, move.receiver):
        if name not in problem.positions:
            raise BadPlan(f"no device that is present is named {name!r}")
    which = f"the move from {move.sender} to {move.receiver}"
    if move.sender == move.receiver:
        raise BadPlan(f"{move.sender} lends to itself")
    if min((move.samples, *(move.by_label or ()))) < 0:
        raise BadPlan(f"{which} has a negative count")
    if move.by_label is None:
        return
    if len(move.by_label) != problem.job.shape.labels:
        raise BadPlan(f"{which} has {len(move.by_label)} label counts, but the data has {problem.job.shape.labels}")
    if sum(move.by_label) != move.samples:
        raise BadPlan(f"{which} has {move.samples:,} samples, but its label counts sum to {sum(move.by_label):,}")


def _check_lender(problem: PlanningProblem, profile: Profile, loans: list[Move]) -> None:
    lent, lendable = sum(move.samples for move in loans), profile.samples - profile.private
    if lent > lendable:
        raise BadPlan(f"{profile.name} would lend {lent:,} samples, but has only {lendable:,} that may leave it")
    labelled = [move.by_label for move in loans if move.by_label is not None]
    if not labelled:
        return
    if profile.lendable_counts is None:
        raise BadPlan(f"{profile.name} keeps its label counts to itself, so it cannot lend by label")
    if len(labelled) < len(loans):
        raise BadPlan(f"{profile.name} should lend by label in all of its moves or in none")
    by_label = map(sum, zip(*labelled, strict=True))
    for name, count, most in zip(problem.job.shape.label_names, by_label, profile.lendable_counts, strict=True):
        if count > most:
            raise BadPlan(
                f"{profile.name} would lend {count:,} samples of label {name}, but only {most:,} may leave it"
            )
