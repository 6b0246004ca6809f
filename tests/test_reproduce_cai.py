import csv

import pytest

import sidelink
from sidelink.reproduce import cai2019


def test_the_papers_figures_come_from_runs_that_are_each_planned_afresh(small, tmp_path, monkeypatch):
    small["runtime"]["processes"] = 1
    for name, value in {"_SCENARIO": small, "ROUNDS": (1, 3), "STATED_ROUNDS": 3}.items():
        monkeypatch.setattr(cai2019, name, value)
    result = cai2019.reproduce(tmp_path)

    assert [(point.policy, point.rounds, point.paper_accuracy) for point in result.points] == [
        ("off", 1, None),
        ("off", 3, 0.85),
        ("balance", 1, None),
        ("balance", 3, 0.86),
    ]
    assert result.gain[3] == pytest.approx(15 / 4, rel=0.01)  # the speeds are as 1, 2, 4 and 8
    (folder,) = tmp_path.glob("runs/*balance-rounds-3-*")
    rounds = sidelink.read_run(folder).rounds
    with (tmp_path / "curves.csv").open() as file:
        curve = [row for row in csv.DictReader(file) if row["policy"] == "balance"]
    assert [float(row["accuracy"]) for row in curve] == [row["accuracy"] for row in rounds]
    assert [float(row["train_loss"]) for row in curve[:-1]] == [row["train_loss"] for row in rounds[1:]]
    assert {path.stem for path in tmp_path.glob("*.pdf")} == {"loss", "accuracy", "rounds"}
