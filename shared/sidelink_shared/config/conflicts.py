"""The settings that make no sense together, and why."""

from collections.abc import Iterator

lazy from sidelink_shared.config.scenario import Scenario


def conflicts(scenario: Scenario) -> Iterator[str]:
    selection, training, edge, runtime = scenario.selection, scenario.training, scenario.edge, scenario.runtime
    if selection.devices and "fraction_train" in scenario.strategy.options:
        yield "selection.devices: strategy.options.fraction_train sets the cohort too; give only one of them"
    if selection.extra and selection.concurrency:
        yield "selection.extra: asynchronous training (selection.concurrency) uses every reply, so none is spare"
    if selection.extra and scenario.cohort == scenario.device_count:
        yield "selection.extra: every device is invited already; set selection.devices below the fleet's size"
    if training.partial_work and not training.deadline_s:
        yield "training.partial_work: a device stops early only for a deadline; set training.deadline_s"
    if edge.policy != "off" and edge.task == "round" and training.algorithm not in ("sgd", "fednova"):
        yield (
            'edge.task: with "round" the edge takes steps of its own, and it lacks the state that '
            f'{training.algorithm} keeps on the device; use "step"'
        )
    if runtime.transport == "memory" and runtime.clock == "host":
        yield 'runtime.transport: the host clock measures real links, and "memory" has none; use "grpc"'
    if runtime.transport == "memory" and scenario.app:
        yield 'runtime.transport: a Flower project\'s compute is timed in processes of its own; use "grpc"'
    if training.centralised:
        federated = {
            "d2d.policy": scenario.d2d.policy != "off",
            "training.algorithm": training.algorithm != "sgd",
            "training.deadline_s": training.deadline_s,
            "compression.method": scenario.compression.method != "off",
            "strategy.name": scenario.strategy.name.lower() != "fedavg",
            "selection.policy": selection.policy != "random",
            "selection.extra": selection.extra,
            "selection.concurrency": selection.concurrency,
        }
        for key in (key for key, used in federated.items() if used):
            yield f"{key}: with training.centralised the edge trains alone, so this has nothing to act on; unset it"
