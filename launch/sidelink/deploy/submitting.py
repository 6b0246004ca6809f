"""Starting a run on a deployment with `flwr run`, and following it through its run folder."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tomli_w

from sidelink import running
from sidelink.deploy import settings as files
from sidelink.deploy import templates
from sidelink.deploy.hosts import is_listening
from sidelink.deploy.settings import ServerSettings
from sidelink.following import Follower, Watcher
from sidelink.results import Run
from sidelink_server.record import folder as run_folder
from sidelink_shared.config.job_file import read_job
from sidelink_shared.errors import InputError, RunError
from sidelink_shared.system import clock

_FLWR = [sys.executable, "-c", "from flwr.cli.app import app; app()"]  # `flwr`, whether or not it is on PATH
_LOOK_AGAIN_S = 0.2
_INPUT_ERROR = f"{InputError.__module__}.{InputError.__name__}: "  # the last line of its traceback


def submit(
    server: str | Path,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    patience_s: float = templates.PATIENCE_S,
    report: bool = True,
    watcher: Watcher | None = None,
) -> Run:
    """On the server's host, run the job in its folder `server`. With `resume`, finish the run in `out`.

    The run starts when every device has joined, or when no further one has for `patience_s`.
    """
    commanded_at, home, watcher = clock.now(), Path(server).absolute(), watcher or Watcher()
    settings, job = ServerSettings.read(home), read_job(home / files.JOB)
    if not is_listening(settings.superlink_port):
        raise RunError(f"the SuperLink is not running; run {Path(server, 'start.sh')} and wait until it is ready")
    if resume and out is None:
        raise InputError("to resume a run, name its folder")
    folder = Path(out) if resume and out else run_folder.claim(None if out is None else Path(out))
    if not resume or run_folder.read_summary(folder)["status"] != "complete":
        config = {"out": str(folder.absolute()), "resume": resume, "patience-s": float(patience_s)}
        watcher.began(folder, job.scenario.training.rounds)
        last_words = _run(home, config | {"commanded-at": commanded_at}, folder, Follower(folder, watcher).catch_up)
        _check_outcome(folder, last_words)
    return running.finish(folder, report)


def _run(home: Path, config: dict[str, Any], folder: Path, meanwhile: Callable[[], object]) -> str:
    """Wait for the ServerApp to end, and return its log."""
    with tempfile.TemporaryDirectory(prefix="sidelink-") as scratch:
        overrides, log = Path(scratch, "run.toml"), Path(scratch, "server.log")
        overrides.write_text(tomli_w.dumps(config), encoding="utf-8")
        run_id = _flwr(home, "run", str(home / files.APP), "--run-config", str(overrides))["run-id"]
        command = [*_FLWR, "log", run_id, templates.CONNECTION, "--stream"]
        with (
            log.open("wb") as file,
            subprocess.Popen(command, stdout=file, stderr=file, env=_environment(home)) as tail,
        ):
            try:
                while tail.poll() is None:
                    meanwhile()
                    time.sleep(_LOOK_AGAIN_S)
            except BaseException:
                tail.kill()
                with contextlib.suppress(RunError):
                    _flwr(home, "stop", run_id)
                raise
        meanwhile()
        if (folder / "logs").is_dir():
            with (folder / "logs" / "server.log").open("ab") as kept, log.open("rb") as new:
                shutil.copyfileobj(new, kept)
        return log.read_text(encoding="utf-8", errors="replace")


def _check_outcome(folder: Path, log: str) -> None:
    if refusals := [line.partition(_INPUT_ERROR)[2] for line in log.splitlines() if line.startswith(_INPUT_ERROR)]:
        raise InputError(refusals[0])
    if not (folder / "summary.json").exists():
        raise RunError(f"the ServerApp did not start:\n{log.strip()}")
    summary = run_folder.read_summary(folder)
    if summary["status"] != "complete":
        raise RunError(
            f"{summary['error'] or 'the ServerApp or the SuperLink was stopped'}\nThe run's folder is {folder}"
        )


def _flwr(home: Path, verb: str, subject: str, *options: str) -> dict[str, Any]:
    command = [*_FLWR, verb, subject, templates.CONNECTION, *options, "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, env=_environment(home), check=False)
    with contextlib.suppress(ValueError):
        if (answer := json.loads(done.stdout))["success"]:
            return answer
    raise RunError(f"flwr {verb} failed: {done.stdout.strip() or done.stderr.strip()}")


def _environment(home: Path) -> dict[str, str]:
    return os.environ | {"FLWR_HOME": str(home / files.FLOWER_HOME), "no_proxy": "*"}
