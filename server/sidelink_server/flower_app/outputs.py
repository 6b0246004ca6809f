"""The fleet and the final model of a user's Flower project, as files of the run folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Array

from sidelink_server.record import files
from sidelink_shared.config.job import ProjectJob
from sidelink_shared.transport import flower
from sidelink_shared.transport.orders import Introduction


def describe_fleet(
    folder: Path, job: ProjectJob, known: Mapping[str, Introduction], samples: Mapping[str, int]
) -> dict[str, Any]:
    """Write fleet.json, with the sample counts that devices have stated, and return what the summary says of it."""
    devices = []
    for name, intro in known.items():
        profile, held = intro.profile, samples.get(name, 0)
        node = {
            "node_id": flower.FIRST_NODE_ID + profile.index,
            "slowdown": job.app.host_flops_per_s / profile.flops_per_s,
        }
        counts = {"samples": held, "private": held, "samples_after": held, "label_counts_after": None}
        devices.append(profile.model_dump() | counts | node)
    files.write_json(folder / "fleet.json", {"label_names": [], "devices": devices})
    return {"slowdown": {device["name"]: device["slowdown"] for device in devices}}


def write_model(folder: Path, final: tuple[str, dict[str, Array]] | None) -> str | None:
    """Each array under `array.<key>`, and all of them end to end as `weights`. Returns where they came from."""
    if not final or any(array.stype != flower.NUMPY_ARRAY or not array.data for array in final[1].values()):
        return None
    source, record = final
    arrays = {f"array.{key}": array.numpy() for key, array in record.items()}
    real = [array.ravel() for array in arrays.values() if array.dtype.kind in "fiub"]
    weights = np.concatenate([np.empty(0), *real], dtype=np.float32)
    files.write_arrays(folder / "model.npz", arrays | {"weights": weights})
    return source
