"""Who holds which samples, as the devices report it."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sidelink_server.record import files
from sidelink_shared.config.job import Job
from sidelink_shared.transport.orders import Assigned, Introduction


def write_holdings(
    folder: Path, job: Job, first_round: int, known: Mapping[str, Introduction], held: Mapping[str, Assigned]
) -> None:
    """`known` has every device that ever joined, and `held` those that are present from `first_round` on."""
    before = {name: np.array(intro.rows, np.int64) for name, intro in known.items()}
    after = {name: np.array(held[name].rows if name in held else [], np.int64) for name in known}
    (folder / "holdings").mkdir(exist_ok=True)
    files.write_arrays(folder / "holdings" / f"round-{first_round}.npz", {f"held.{name}": after[name] for name in held})
    both = {f"before.{name}": rows for name, rows in before.items()}
    files.write_arrays(folder / "shards.npz", both | {f"after.{name}": rows for name, rows in after.items()})
    devices = [
        intro.profile.model_dump()
        | {"samples_after": len(after[name]), "label_counts_after": held[name].label_counts if name in held else None}
        for name, intro in known.items()
    ]
    files.write_text(folder / "fleet.json", json.dumps({"label_names": job.shape.label_names, "devices": devices}))


def drop_holdings_after(folder: Path, round_: int) -> None:
    for path in folder.glob("holdings/round-*.npz"):
        if int(path.stem.removeprefix("round-")) > round_:
            path.unlink()
