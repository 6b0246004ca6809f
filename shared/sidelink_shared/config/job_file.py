"""A job in a file, as a run's processes and a deployment's hosts receive it."""

from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from sidelink_shared.config.data import TraceFile, trace_path, with_trace_path
from sidelink_shared.config.job import Job
from sidelink_shared.config.scenario import Group
from sidelink_shared.data.files import reading
from sidelink_shared.errors import InputError

TABLE_KEYS = ("uplink_trace", "downlink_trace", "availability")


def with_files(job: Job, python_path: tuple[Path, ...], network: Path | None) -> Job:
    """The same job, with the user's code and network in other places."""
    edge = job.scenario.edge.model_copy(update={"network": network})
    scenario = job.scenario.model_copy(update={"python_path": python_path, "edge": edge})
    return job.model_copy(update={"scenario": scenario})


def with_tables(job: Job, moved: Callable[[Path], Path]) -> Job:
    """The same job, with its devices' traces and availability tables in other places."""

    def relocated(group: Group) -> Group:
        sources = {key: source for key in TABLE_KEYS if isinstance(source := getattr(group, key), Path | TraceFile)}
        return group.model_copy(update={key: with_trace_path(s, moved(trace_path(s))) for key, s in sources.items()})

    scenario = job.scenario.model_copy(update={"devices": tuple(map(relocated, job.scenario.devices))})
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
    return with_files(
        with_tables(job, folder.joinpath), tuple(folder / entry for entry in scenario.python_path), network
    )
