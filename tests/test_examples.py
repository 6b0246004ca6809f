"""The scripts in examples/, run as their docstrings say."""

import re
import subprocess
import sys
from pathlib import Path

import sidelink

EXAMPLES = Path(__file__).parents[1] / "examples"


def seconds_printed(script, cwd):
    result = subprocess.run([sys.executable, EXAMPLES / script], cwd=cwd, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return {label: float(figure) for label, figure in re.findall(r"^(.+): ([\d.]+) s", result.stdout, re.MULTILINE)}


def test_a_run_takes_as_long_as_its_plan_said(tmp_path):
    seconds = seconds_printed("plan_and_run.py", tmp_path)
    assert seconds["planned"] == seconds["modelled"] > 0
    assert len(list(tmp_path.glob("runs/*/report.html"))) == 1


def test_each_kind_of_offloading_and_a_larger_budget_save_time(tmp_path):
    seconds = seconds_printed("compare_and_sweep.py", tmp_path)
    assert seconds["D2D + edge"] < min(seconds["D2D"], seconds["Edge"]) < seconds["No offloading"]
    assert seconds["budget 1.0"] < seconds["budget 0.1"]
    assert "No offloading" in (tmp_path / "both.html").read_text(encoding="utf-8")


def test_the_manual_names_everything_that_the_package_offers():
    manual = (EXAMPLES.parent / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in sidelink.__all__ if getattr(sidelink, name) and f"`{name}" not in manual] == []
