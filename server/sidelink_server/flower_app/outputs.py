"""The fleet and the final model of a user's Flower project, as files of the run folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Array

from sidelink_server.record import files
from sidelink_shared.config import fleet
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.system.profile import Profile, modelled_links_bps
from sidelink_shared.transport import flower


def describe_fleet(folder: Path, scenario: Scenario, samples: Mapping[str, int]) -> dict[str, Any]:
    """Write fleet.json, with the sample counts that devices have stated, and return what the summary says of it."""
    assert scenario.app
    devices = []
    for spec in fleet.devices(scenario):
        held = samples.get(spec.name, 0)
        node = {
            "node_id": flower.FIRST_NODE_ID + spec.index,
            "slowdown": scenario.app.host_flops_per_s / spec.flops_per_s,
        }
        after = {"samples_after": held, "label_counts_after": None}
        devices.append(_profile(scenario, spec, held).model_dump() | after | node)
    files.write_json(folder / "fleet.json", {"label_names": [], "devices": devices})
    return {"slowdown": {device["name"]: device["slowdown"] for device in devices}}


def write_model(folder: Path, final: tuple[str, dict[str, Array]] | None) -> str | None:
    """Each array under `array.<key>`, and all of them end to end as `weights`. Returns where they came from."""
    if not final or any(array.stype != flower.NUMPY_ARRAY for array in final[1].values()):
        return None
    source, record = final
    arrays = {f"array.{key}": array.numpy() for key, array in record.items()}
    real = [array.ravel() for array in arrays.values() if array.dtype.kind in "fiub"]
    weights = np.concatenate([np.empty(0), *real], dtype=np.float32)
    files.write_arrays(folder / "model.npz", arrays | {"weights": weights})
    return source


def _profile(scenario: Scenario, spec: DeviceSpec, samples: int) -> Profile:
    stated = {
        key: getattr(spec, key) for key in ("index", "name", "position_m", "flops_per_s", "cpu_power_w", "tx_power_w")
    }
    uplink_bps, downlink_bps = modelled_links_bps(scenario, spec)
    return Profile(**stated, uplink_bps=uplink_bps, downlink_bps=downlink_bps, samples=samples, private=samples)
