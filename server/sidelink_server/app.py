"""The ServerApp. Its run configuration names the job, the test set and the run folder."""

from pathlib import Path
from typing import cast

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from sidelink_server.experiment import conduct
from sidelink_server.record import folder as run_folder
from sidelink_server.record import origin
from sidelink_server.transport.grid import StreamGrid
from sidelink_shared.config.job import Job
from sidelink_shared.config.job_file import read_job
from sidelink_shared.data.device_file import read_device_file
from sidelink_shared.data.samples import Samples
from sidelink_shared.errors import InputError
from sidelink_shared.system import clock

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    commanded_at = float(config["commanded-at"]) or clock.now()
    if isinstance(grid, StreamGrid):  # the launcher has loaded these and begun the folder
        job, test, folder = cast(Job, config["job"]), cast(Samples, config["test"]), Path(str(config["out"]))
    else:
        job = read_job(job_file := Path(str(config["job"])))
        test = read_device_file(Path(str(config["test"])), job.shape, 0)
        run_folder.lock(job_file.absolute().parent)  # a deployment's devices serve one run at a time
        folder = (_same_folder if config["resume"] else _new_folder)(job, str(config["out"]))
        print(f"The run's folder is {folder.absolute()}")
    conduct(grid, job, test, folder, float(config["patience-s"]), commanded_at)


def _new_folder(job: Job, out: str) -> Path:
    folder = run_folder.claim(Path(out) if out else None)
    run_folder.lock(folder)
    run_folder.begin(folder, job)
    return folder


def _same_folder(job: Job, out: str) -> Path:
    folder = Path(out)
    run_folder.lock(folder)
    summary = run_folder.read_summary(folder)
    if summary["status"] == "complete":
        raise InputError(f"{folder}: this run is complete")
    origin.check(folder, summary, job, {})
    return folder
