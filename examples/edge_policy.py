"""An edge policy of your own. From this folder:

sidelink offloader evaluate cai2019 --set edge.policy=edge_policy:largest_first
sidelink run cai2019 --set edge.policy=edge_policy:largest_first --clock virtual
"""

import numpy as np

from sidelink import Placement, Task


def largest_first(task: Task, rng: np.random.Generator) -> Placement:
    """Go through the components from the largest down, and offload each one that lowers the cost."""
    placement = np.zeros_like(task.local_s, dtype=bool)
    for component in np.argsort(-task.local_s):
        trial = placement.copy()
        trial[component] = True
        if task.cost(trial) < task.cost(placement):
            placement = trial
    return placement
