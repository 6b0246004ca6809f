"""How many client processes a fleet gets, and whether the run can fit in this machine's memory and open files."""

import math
import resource

from sidelink.app_setup import ProjectSetup
from sidelink.setup import Setup
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import InputError
from sidelink_shared.system import host

_OWN_PROCESS_UP_TO = 128  # devices
_SHARED_PROCESSES_PER_CORE = 4
_PROCESS_BYTES = 12 << 20
_FILES, _FILES_PER_PROCESS = 40, 2  # in each process: its own, and a connection to and from each of the others
_FLOAT_BYTES = 4
_COPIES_OF_WEIGHTS = 4  # for each device: sent, trained, returned and decoded


def client_processes(scenario: Scenario) -> int:
    count = scenario.device_count
    shared = min(_OWN_PROCESS_UP_TO, _SHARED_PROCESSES_PER_CORE * host.cores())
    return min(count, scenario.runtime.processes or (count if count <= _OWN_PROCESS_UP_TO else shared))


def check_files(scenario: Scenario) -> None:
    """Refuse early, because gRPC aborts or stalls when it runs out of descriptors."""
    needed = _FILES + _FILES_PER_PROCESS * client_processes(scenario)
    if 0 <= (allowed := resource.getrlimit(resource.RLIMIT_NOFILE)[1]) < needed:
        raise InputError(
            f"this run needs {needed} open files in a process, and the limit is {allowed}; "
            "raise it with `ulimit -n`, or lower runtime.processes"
        )


def check_memory(setup: Setup | ProjectSetup) -> None:
    """A low estimate, so that only a run that plainly cannot fit is refused."""
    needed = _PROCESS_BYTES * client_processes(scenario := setup.job.scenario)
    if isinstance(setup, Setup):
        split = setup.split
        as_floats = 0 if scenario.training.batch_size else _FLOAT_BYTES * math.prod(split.shape.features)
        needed += sum(part.nbytes + len(part) * as_floats for part in [*split.shards, split.test])
        needed += _COPIES_OF_WEIGHTS * _FLOAT_BYTES * setup.weights * len(setup.devices)
    if needed > (free := host.available_bytes()):
        raise InputError(
            f"devices: this run needs at least {needed / 2**30:.1f} GiB of memory, and {free / 2**30:.1f} GiB is free; "
            "use fewer devices or samples, or a smaller model"
        )
