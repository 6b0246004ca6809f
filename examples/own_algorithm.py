"""A client algorithm: FedCM (Xu et al. 2021), in which each step leans toward the server's last direction.

sidelink run phones --set training.algorithm=own_algorithm:FedCM
"""

import numpy as np

import sidelink

OWN_SHARE = 0.5  # of a step, that comes from the device's own gradient


class FedCM(sidelink.ClientAlgorithm):
    def __init__(self, scenario):
        self.rate = scenario.training.learning_rate

    def broadcast(self, weights, state):  # on the server
        return {"direction": state.get("direction", np.zeros_like(weights))}

    def gradient(self, gradient, weights, local):  # on the device
        return OWN_SHARE * gradient + (1 - OWN_SHARE) * local.received["direction"]

    def combine(self, weights, updates, fleet_samples, state):  # on the server
        steps = [(weights - update.weights) / (self.rate * update.effective_steps) for update in updates]
        state["direction"] = np.mean(steps, axis=0)
