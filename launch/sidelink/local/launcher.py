"""Handing a job to the supervisor, and following it through its run folder."""

import contextlib
import secrets
import select
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from sidelink.local import capacity, process
from sidelink.local.launch_spec import Failure, LaunchSpec, Workspace
from sidelink.setup import Setup
from sidelink_server.record.folder import read_summary
from sidelink_shared.config.job import Job
from sidelink_shared.data.device_file import write_device_file
from sidelink_shared.errors import InputError, RunError

_LOOK_AGAIN_S = 0.1


@contextlib.contextmanager
def workspace(setup: Setup) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="sidelink-", ignore_cleanup_errors=True) as path:
        space = Workspace(Path(path))
        space.job.write_text(setup.job.model_dump_json(), encoding="utf-8")
        write_device_file(space.test, setup.split.test, setup.job.shape)
        for index, shard in enumerate(setup.split.shards):
            write_device_file(space.shard(index), shard, setup.job.shape)
        del setup
        yield space


def launch(
    supervisor: "subprocess.Popen[str]",
    job: Job,
    space: Workspace,
    folder: Path,
    commanded_at: float,
    meanwhile: Callable[[], object],
) -> None:
    """Return when the run is complete, and raise if it failed."""
    assert supervisor.stdin and supervisor.stdout
    brief = LaunchSpec(
        workspace=space,
        folder=folder.absolute(),
        secret=secrets.token_hex(32),
        processes=capacity.client_processes(job.scenario),
        commanded_at=commanded_at,
        python_path=[str(Path(entry).absolute()) for entry in sys.path],
    )
    try:
        with contextlib.suppress(BrokenPipeError):
            print(brief.model_dump_json(), file=supervisor.stdin, flush=True)
        while not select.select([supervisor.stdout], [], [], _LOOK_AGAIN_S)[0] and supervisor.poll() is None:
            meanwhile()
    finally:
        process.stop(supervisor)
    meanwhile()
    if read_summary(folder)["status"] == "complete":
        return
    line = supervisor.stdout.readline()
    failure = Failure.model_validate_json(line) if line else Failure(message="the run's processes were stopped")
    raise (InputError if failure.bad_input else RunError)(f"{failure.message}\nThe run's folder is {folder}")
