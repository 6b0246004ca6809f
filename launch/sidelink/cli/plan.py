"""`sidelink plan`: the D2D plan and its predicted gain, without running."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

lazy from rich.table import Column, Table

from sidelink.cli.common import JsonOption, ScenarioArg, SetOption, console, load_scenario, print_json
lazy from sidelink import planning
lazy from sidelink_server.planning.plan import Plan
lazy from sidelink_shared.config.scenario import Scenario

MOST_ROWS = 20


def plan(scenario: ScenarioArg = "default", settings: SetOption = None, json: JsonOption = False) -> None:
    """Show the plan and its predicted gain, without running."""
    loaded = load_scenario(scenario, settings)
    result = planning.plan(loaded)
    if json:
        print_json(_as_json(result))
        return
    out = console()
    for table in filter(None, (_devices(result), _moves(result))):
        out.print(table, "")
    if max(len(result.held), len(result.moves)) > MOST_ROWS:
        out.print("--json lists every device and move.\n")
    out.print("\n".join([*_summary(result, loaded), *result.unused]), markup=False, soft_wrap=True)


def _as_json(result: Plan) -> dict[str, Any]:
    moves = [{"from": m.sender, "to": m.receiver, "samples": m.samples, "by_label": m.by_label} for m in result.moves]
    figures = ("modelled_s", "baseline_s", "bound_s", "gap", "transfer_s", "solve_s", "samples_moved")
    others = ("held", "round_s", "edge_flops_per_s", "exact", "rested", "unused")
    return {"moves": moves} | {key: getattr(result, key) for key in (*figures, *others)}


def _table(headers: list[str], rows: list[list[str]], names: int, kept: str) -> Table:
    """The first rows. The first `names` columns are text, and the rest numbers."""
    columns = [Column(header, justify="left" if n < names else "right") for n, header in enumerate(headers)]
    table = Table(*columns, box=None, pad_edge=False, caption_justify="left")
    for row in rows[:MOST_ROWS]:
        table.add_row(*row)
    table.caption = f"the {MOST_ROWS} {kept} of {len(rows):,}" if len(rows) > MOST_ROWS else None
    return table


def _devices(result: Plan) -> Table:
    lent: Counter[str] = Counter()
    borrowed: Counter[str] = Counter()
    for move in result.moves:
        lent[move.sender] += move.samples
        borrowed[move.receiver] += move.samples
    rows = []
    many = len(result.held) > MOST_ROWS
    for name in sorted(result.held, key=lambda name: -result.round_s[name]) if many else result.held:
        held, share = result.held[name], result.edge_flops_per_s.get(name)
        counts = [f"{n:,}" for n in (held + lent[name] - borrowed[name], lent[name], borrowed[name], held)]
        rows.append([name, *counts, f"{share / 1e9:.3g}" if share else "-", f"{result.round_s[name]:.4g}"])
    return _table(["device", "owns", "lends", "borrows", "trains on", "edge GFLOP/s", "round s"], rows, 1, "slowest")


def _moves(result: Plan) -> Table | None:
    moves = sorted(result.moves, key=lambda move: -move.samples)
    rows = [[move.sender, move.receiver, f"{move.samples:,}"] for move in moves]
    return _table(["from", "to", "samples"], rows, 2, "largest") if rows else None


def _summary(result: Plan, scenario: Scenario) -> Iterator[str]:
    moved = result.samples_moved / max(1, sum(result.held.values()))
    yield f"moved       {result.samples_moved:,} samples ({moved:.0%}) in {result.transfer_s:.4g} s"
    if result.rested:
        kept = sum(result.held[name] for name in result.rested)
        yield f"rested      {len(result.rested):,} devices: nobody trains on their {kept:,} private samples for now"
    if result.exact:
        gain = result.baseline_s / result.modelled_s if result.modelled_s else 1.0
        verdict = f"{gain:.3f} times faster" if gain >= 1 else f"{1 / gain:.3f} times slower"
        yield f"modelled    {result.modelled_s:.6g} s, {verdict} than {result.baseline_s:.6g} s with no offloading"
        if not scenario.steady:
            yield f"            with seed {scenario.seed}, if the run keeps this plan"
    else:
        rounds = scenario.training.rounds
        now_s, before_s = (result.modelled_s - result.transfer_s) / rounds, result.baseline_s / rounds
        yield f"estimated   {now_s:.3g} s a round, against {before_s:.3g} s with no offloading"
        yield "            only a run can tell this scenario's whole time; `sidelink compare` measures the gain"
    if result.bound_s and result.exact:
        yield f"LP bound    {result.bound_s:.6g} s; the plan is {result.gap:.3%} above it"
    yield f"solved in   {result.solve_s:.3f} s"
