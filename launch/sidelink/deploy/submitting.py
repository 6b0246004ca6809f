"""Starting a run on a deployment with `flwr run`, and following it through its run folder."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from sidelink import inputs, running
from sidelink.deploy import settings as files
from sidelink.deploy import templates
from sidelink.deploy.hosts import Announce, is_listening, node_keys
from sidelink.deploy.opening import Opening
from sidelink.deploy.settings import LOOPBACK, ServerSettings, endpoint
from sidelink.following import Follower, Watcher
from sidelink.results import Run
from sidelink_server.record import folder as run_folder
from sidelink_shared.config import fleet
from sidelink_shared.config.job_file import read_job
from sidelink_shared.errors import InputError, RunError
from sidelink_shared.system import clock
from sidelink_shared.transport import tls
from sidelink_shared.transport.flower_daemons import SuperLink

_FLWR = [sys.executable, "-c", "from flwr.cli.app import app; app()"]  # `flwr`, whether or not it is on PATH
_LOOK_AGAIN_S = 0.2
_ENDING_S = 40.0  # a ServerApp hears of a stop at its next call, or at its next heartbeat
_INPUT_ERROR = f"{InputError.__module__}.{InputError.__name__}: "  # the last line of its traceback


def submit(
    server: str | Path,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    patience_s: float = templates.PATIENCE_S,
    report: bool = True,
    watcher: Watcher | None = None,
    announce: Announce = lambda _: None,
) -> Run:
    """On the server's host, run the job in its folder `server`. With `resume`, finish the run in `out`.

    The run starts when every device has joined, or when no further one has for `patience_s`. Until round 0 has
    ended, `announce` gets a line about what it is waiting for.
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
        config["digests"] = json.dumps(inputs.digests(job.scenario, fleet.devices(job.scenario)))
        watcher.began(folder, job.scenario.training.rounds)
        with SuperLink.at(endpoint(LOOPBACK, settings.superlink_port), home / tls.AUTHORITY) as superlink:
            opening = Opening(folder, job.scenario, superlink, node_keys(home), announce)
            opening.tell()
            meanwhile = [opening.tell, Follower(folder, watcher).catch_up]
            last_words = _run(home, config | {"commanded-at": commanded_at}, folder, meanwhile, superlink)
        _check_outcome(folder, last_words)
    return running.finish(folder, report)


def _run(
    home: Path, config: dict[str, Any], folder: Path, meanwhile: Sequence[Callable[[], object]], superlink: SuperLink
) -> str:
    """Wait for the ServerApp to end, and return its log."""
    with tempfile.TemporaryDirectory(prefix="sidelink-") as scratch:
        overrides, log = Path(scratch, "run.toml"), Path(scratch, "server.log")
        overrides.write_text(tomli_w.dumps(config), encoding="utf-8")
        try:
            run_id = _start(home, overrides)
            _follow(home, run_id, log, meanwhile)
        except BaseException:  # which may come before `flwr run` has named the run
            superlink.stop_runs_with("commanded-at", config["commanded-at"])
            _wait_until_free(folder)
            raise
        if (folder / "logs").is_dir():
            with (folder / "logs" / "server.log").open("ab") as kept, log.open("rb") as new:
                shutil.copyfileobj(new, kept)
        return log.read_text(encoding="utf-8", errors="replace")


def _start(home: Path, overrides: Path) -> str:
    command = [*_FLWR, "run", str(home / files.APP), templates.CONNECTION, "--run-config", str(overrides)]
    done = subprocess.run(
        [*command, "--format", "json"], capture_output=True, text=True, env=_environment(home), check=False
    )
    with contextlib.suppress(ValueError):
        if (answer := json.loads(done.stdout))["success"]:
            return answer["run-id"]
    raise RunError(f"flwr run failed: {done.stdout.strip() or done.stderr.strip()}")


def _follow(home: Path, run_id: str, log: Path, meanwhile: Sequence[Callable[[], object]]) -> None:
    command = [*_FLWR, "log", run_id, templates.CONNECTION, "--stream"]
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file, env=_environment(home)) as tail:
        try:
            going = True
            while going:
                time.sleep(_LOOK_AGAIN_S)
                going = tail.poll() is None
                for look in meanwhile:
                    look()
        finally:
            tail.kill()


def _wait_until_free(folder: Path) -> None:
    """A stopped ServerApp takes some seconds to end, and until then the next run would be refused."""
    give_up_at = clock.now() + _ENDING_S
    while folder.is_dir() and clock.now() < give_up_at:
        with contextlib.suppress(InputError), run_folder.locked(folder):
            return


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


def _environment(home: Path) -> dict[str, str]:
    return os.environ | {"FLWR_HOME": str(home / files.FLOWER_HOME), "no_proxy": "*"}
