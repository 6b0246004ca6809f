"""The ServerApp. Its run configuration names the job, the test set and the run folder."""

from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from sidelink_server.experiment import conduct
from sidelink_shared import clock
from sidelink_shared.data.device_file import read_device_file
from sidelink_shared.job import Job

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    commanded_at = float(config.get("commanded-at", clock.now()))
    job = Job.model_validate_json(Path(str(config["job"])).read_bytes())
    test = read_device_file(Path(str(config["test"])), job.shape, 0)
    conduct(grid, job, test, Path(str(config["out"])), float(config["patience-s"]), commanded_at)
