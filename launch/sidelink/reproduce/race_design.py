"""The worlds of the race, as changes to `phones`. race.toml has each method's tuned settings in them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

BEST, OURS = "Best rival", "Sidelink"
#: FedAvg with nothing added, from which every method starts.
PLAIN: dict[str, Any] = {"strategy.name": "FedAvg", "strategy.options": {}, "d2d.policy": "off"}
FASHION = "FashionMNIST"


@dataclass(frozen=True)
class World:
    changes: dict[str, Any] = field(default_factory=dict)
    tuned: tuple[str, ...] = (BEST, OURS)  # the others keep their settings from `phones`


WORLDS = {
    "phones": World(),
    "half private": World({"devices.phone.private_fraction": 0.5}, (OURS,)),  # a rival moves no sample anyway
    "come and go": World({"devices.phone.availability": {"online_s": 60, "offline_s": 30}}),
    FASHION: World({"data.source": f"torchvision:{FASHION}", "training.target_accuracy": 0.82}),
    "IID": World({"data.partition": "iid"}),
    "alpha 1": World({"data.dirichlet_alpha": 1.0}),
    "alpha 0.03": World({"data.dirichlet_alpha": 0.03}),
}


def overrides_of(world: str, fashion: Path | None) -> dict[str, Any]:
    return WORLDS[world].changes | ({"data.root": str(fashion)} if world == FASHION and fashion else {})
