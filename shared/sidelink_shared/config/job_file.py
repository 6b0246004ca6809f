"""A job in a file, as a run's processes and a deployment's hosts receive it."""

from pathlib import Path

from pydantic import ValidationError

from sidelink_shared.config.job import Job
from sidelink_shared.data.files import reading
from sidelink_shared.errors import InputError


def with_files(job: Job, python_path: tuple[Path, ...], network: Path | None) -> Job:
    """The same job, with the user's code and network in other places."""
    edge = job.scenario.edge.model_copy(update={"network": network})
    scenario = job.scenario.model_copy(update={"python_path": python_path, "edge": edge})
    return job.model_copy(update={"scenario": scenario})


def read_job(path: Path) -> Job:
    """Relative paths in it are taken from its folder, so that the folder can move to another machine."""
    with reading(path, "job"):
        try:
            job = Job.model_validate_json(path.read_bytes())
        except ValidationError:
            raise InputError(f"{path}: is damaged, or was written by another version of Sidelink") from None
    folder, scenario = path.absolute().parent, job.scenario
    network = scenario.edge.network and folder / scenario.edge.network
    return with_files(job, tuple(folder / entry for entry in scenario.python_path), network)
