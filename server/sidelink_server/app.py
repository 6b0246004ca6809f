"""The ServerApp. Its run configuration names the job, the test set and the run folder."""

import json
from pathlib import Path
from typing import cast

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from sidelink_server.edge_trainer import EdgeTrainer
from sidelink_server.experiment import Server, conduct
from sidelink_server.record import folder as run_folder
from sidelink_server.record import origin
from sidelink_server.transport.grid_links import GridLinks, Mailbox
from sidelink_server.transport.polling import Polling
from sidelink_shared.config import fleet
from sidelink_shared.config.job import Job
from sidelink_shared.config.job_file import read_job
from sidelink_shared.data.device_file import read_device_file
from sidelink_shared.data.samples import Samples
from sidelink_shared.errors import InputError
from sidelink_shared.learning.descent import Learner
from sidelink_shared.system import clock
from sidelink_shared.transport.flower_replies import Replies
from sidelink_shared.transport.network import GrpcNetwork, Network
from sidelink_shared.transport.tls import MutualTls

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    commanded_at = float(config["commanded-at"]) or clock.now()
    if "edge-network" in config:  # a local run, whose launcher has loaded these and begun the folder
        job, test, folder = cast(Job, config["job"]), cast(Samples, config["test"]), Path(str(config["out"]))
        links = GridLinks(cast(Mailbox, grid), local=True)
        network = cast(Network, config["edge-network"])
    else:
        links = GridLinks(Polling(grid, Replies(grid).pull), local=False)
        job = read_job(job_file := Path(str(config["job"])))
        home, digests = job_file.absolute().parent, json.loads(str(config["digests"]))
        network = GrpcNetwork(MutualTls.read(home), job.scenario.runtime.heartbeat_timeout_s)
        test = read_device_file(Path(str(config["test"])), job.shape, 0)
        run_folder.lock(home)  # a deployment's devices serve one run at a time
        folder = (_same_folder if config["resume"] else _new_folder)(job, str(config["out"]), digests)
        print(f"The run's folder is {folder.absolute()}")
    edge = EdgeTrainer(network, str(config["edge"])) if config["edge"] else None
    server = Server(job, fleet.devices(job.scenario), Learner(job.scenario, job.shape), test, links, edge)
    conduct(server, folder, float(config["patience-s"]), commanded_at)


def _new_folder(job: Job, out: str, digests: dict[str, str]) -> Path:
    folder = run_folder.claim(Path(out) if out else None)
    run_folder.lock(folder)
    run_folder.begin(folder, job, digests)
    return folder


def _same_folder(job: Job, out: str, digests: dict[str, str]) -> Path:
    folder = Path(out)
    run_folder.lock(folder)
    summary = run_folder.read_summary(folder)
    if summary["status"] == "complete":
        raise InputError(f"{folder}: this run is complete")
    origin.check(folder, summary, job, digests)
    return folder
