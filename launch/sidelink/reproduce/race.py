"""Every method on `phones`, timed to the same accuracy, with settings that were tuned on other seeds."""

import math
import tomllib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure

from sidelink.report import chart
from sidelink.reproduce.race_design import BEST, FASHION, OURS, PLAIN, WORLDS, overrides_of
from sidelink.results import Row
from sidelink.study.comparing import compare
from sidelink.study.results import Study
from sidelink.study.runner import StudyWatcher
from sidelink.study.tables import as_csv, bounded
from sidelink_server.record import files

SKEWS = {"alpha 0.03": "alpha 0.03", "phones": "alpha 0.1", "alpha 1": "alpha 1", "IID": "IID"}  # by world
D2D_BPS = (5e4, 2e5, 2e6, 2e7)
OTHER_WORLDS = ("come and go", FASHION, "IID")

_HALF_PRIVATE, _WORLD_SEEDS, _MAP_SEEDS = "half private", 6, 3


@dataclass(frozen=True)
class Race:
    """In every study the best rival is the first row, so each gain is over it."""

    folder: Path
    table: Study
    worlds: dict[str, Study]
    skews: dict[str, Study]  # a row for each of D2D_BPS follows the rival's

    @property
    def gain_map(self) -> list[Row]:
        figures = (
            "reached",
            "seeds",
            "time_to_target_s_median",
            "time_gain",
            "time_gain_at_least",
            "time_gain_at_most",
        )
        return [
            {"split": skew, "d2d_bps": bps} | {key: row[key] for key in (*figures, "samples_sent_to_target_median")}
            for skew, study in self.skews.items()
            for bps, row in zip(D2D_BPS, study.table[1:], strict=True)
        ]


def reproduce(
    out: Path | None = None,
    seeds: int = 10,
    fashion: Path | None = None,
    overrides: dict[str, Any] | None = None,
    watcher: StudyWatcher | None = None,
) -> Race:
    """FashionMNIST runs only if `fashion` names a folder for its files, which are downloaded if they are not there."""
    folder, tuned = out or Path("runs", "race"), tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))

    def method(world: str, name: str, label: str | None = None, **more: Any) -> dict[str, Any]:
        settings = PLAIN | tuned[world if name in WORLDS[world].tuned else "phones"][name] | more
        return {"name": label or name, "set": {key: settings[key] for key in settings if key not in (overrides or {})}}

    def study(world: str, name: str, methods: list[dict[str, Any]], seeds: int, report: bool) -> Study:
        changes, place = overrides_of(world, fashion) | (overrides or {}), folder / name.lower().replace(" ", "-")
        return compare(
            "phones", methods=methods, seeds=seeds, overrides=changes, out=place, report=report, watcher=watcher
        )

    private = method(_HALF_PRIVATE, OURS, f"{OURS}, {_HALF_PRIVATE}", **WORLDS[_HALF_PRIVATE].changes)
    others = [method("phones", name) for name in tuned["phones"] if name not in (BEST, OURS)]
    table = study("phones", "table", [method("phones", BEST), method("phones", OURS), private, *others], seeds, True)
    worlds = {
        world: study(world, world, [method(world, BEST), method(world, OURS)], min(seeds, _WORLD_SEEDS), True)
        for world in OTHER_WORLDS
        if fashion or world != FASHION
    }
    skews = {}
    for world, skew in SKEWS.items():
        rows = [method(world, OURS, _speed(bps), **{"devices.phone.d2d_bps": bps}) for bps in D2D_BPS]
        skews[skew] = study(world, f"map {skew}", [method(world, BEST), *rows], min(seeds, _MAP_SEEDS), False)
    race = Race(folder, table, worlds, skews)
    files.write_text(folder / "map.csv", as_csv(race.gain_map))
    chart.Chart.for_paper("map", partial(_draw_map, race)).save(folder)
    return race


def gain_text(study: Study, row: int) -> str:
    gain = study.arms[row].gains.get("time_gain")
    return bounded(gain.median, lambda ratio: f"{ratio:.2f}") if gain else "-"


def _speed(bps: float) -> str:
    return f"{bps / 1e6:g} Mbit/s"


def _draw_map(race: Race, figure: Figure) -> None:
    (axes,) = chart.panels(figure, left_in=1.2)
    bounds = ("time_gain", "time_gain_at_least", "time_gain_at_most")
    gains = [next((row[key] for key in bounds if row[key]), math.nan) for row in race.gain_map]
    doublings = np.log2(gains).reshape(len(race.skews), -1)
    axes.pcolormesh(doublings, cmap="RdBu", norm=TwoSlopeNorm(0, -4, 4), edgecolors="white", linewidth=2)
    for y, study in enumerate(race.skews.values()):
        for x in range(len(D2D_BPS)):
            colour = "white" if abs(doublings[y, x]) > 2.2 else "black"
            axes.text(x + 0.5, y + 0.5, gain_text(study, 1 + x), ha="center", va="center", color=colour)
    axes.set_xticks(np.arange(len(D2D_BPS)) + 0.5, [_speed(bps) for bps in D2D_BPS])
    axes.set_yticks(np.arange(len(race.skews)) + 0.5, list(race.skews))
    axes.set(xlabel="A device's D2D rate", ylabel="Split of the labels", title="Times sooner than the best rival")
    axes.invert_yaxis()
    axes.grid(False)
