import csv
import tomllib
from pathlib import Path

import pytest

import sidelink
from sidelink.reproduce import race
from sidelink.reproduce.race_design import BEST, OURS, PLAIN, WORLDS, overrides_of

TUNED = tomllib.loads(Path(race.__file__).with_suffix(".toml").read_text())


def test_every_stored_setting_is_a_scenario_and_only_ours_lend():
    for world, design in WORLDS.items():
        assert set(design.tuned) <= set(TUNED.get(world, ()))
        for name, settings in TUNED.get(world, {}).items():
            scenario = sidelink.load("phones", overrides_of(world, None) | PLAIN | settings)
            assert (scenario.d2d.policy != "off") == (name == OURS)


def test_the_map_holds_the_ratios_of_its_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(race, "OTHER_WORLDS", ())
    monkeypatch.setattr(race, "SKEWS", {"IID": "IID"})
    small = {"devices.phone.samples": 20, "training.rounds": 4, "training.target_accuracy": 0.12}
    result = race.reproduce(tmp_path, seeds=1, overrides=small)

    assert [row["label"] for row in result.table.table[:3]] == [BEST, OURS, f"{OURS}, half private"]
    assert len(result.table.table) == len(TUNED["phones"]) + 1
    rival_s, *ours_s = (sidelink.read_run(row["folder"]).summary["modelled_s"] for row in result.skews["IID"].runs)
    with (tmp_path / "map.csv").open() as file:
        gains = [float(row["time_gain"]) for row in csv.DictReader(file)]
    assert gains == pytest.approx([rival_s / each for each in ours_s])
    assert (tmp_path / "map.png").stat().st_size
