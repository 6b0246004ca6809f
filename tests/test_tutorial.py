"""The tutorial's files and commands, exactly as its page gives them."""

import re
import shlex
from pathlib import Path

import sidelink
from support import cli

BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def test_the_tutorial_works_from_start_to_finish(tmp_path):
    for language, name, text in BLOCK.findall((Path(__file__).parents[1] / "docs" / "tutorial.md").read_text()):
        if language == "sh":
            result = cli(*shlex.split(text)[1:], cwd=tmp_path)
            assert result.returncode == 0, result.stderr
        else:
            with (tmp_path / name).open("a") as file:
                file.write(text)
    first = sidelink.read_run(tmp_path / "first").summary
    assert first["reached_target"] and first["samples_moved"] > 0 and (tmp_path / "first" / "report.html").exists()
    rivals = {row["label"]: row for row in sidelink.read_study(tmp_path / "rivals").table}
    assert rivals["d2d"]["reached"] == 3 and rivals["d2d"]["time_gain_at_least"] > 1
    assert len(sidelink.read_study(tmp_path / "idea").table) == 3
    assert {path.suffix for path in (tmp_path / "idea").rglob("*")} >= {".csv", ".md", ".tex", ".pdf", ".png"}
    assert sidelink.load(tmp_path / "phones.toml") == sidelink.load("phones")
