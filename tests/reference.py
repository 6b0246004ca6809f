"""Every built-in method on the parity SVM, in float64, from nothing but a run's record of who trained when."""

import math

import numpy as np


def holdings_by_round(run):
    changes = {int(path.stem.removeprefix("round-")): dict(np.load(path)) for path in run.folder.glob("holdings/*")}
    return lambda round_: changes[max(first for first in changes if first <= round_)]


def restarts(run):
    """By device, the rounds from which it starts without any state."""
    found = {}
    for n, event in enumerate(run.events):
        same = (event["round"], event["device"])
        back = any(e["kind"] == "device_joined" and (e["round"], e["device"]) == same for e in run.events[n:])
        if event["kind"] == "device_joined" or (event["kind"] == "device_lost" and not back):
            found.setdefault(event["device"], []).append(event["round"] + (event["kind"] == "device_lost"))
    return found


def descend(weights, x, y, steps, rate, l2, momentum=0.0, correction=0.0):
    velocity = 0
    for _ in range(steps):
        slack = np.maximum(0, 1 - y * (x @ weights))
        velocity = momentum * velocity + l2 * weights - (slack * y) @ x / len(y) + correction
        weights = weights - rate * velocity
    return weights


def nova_steps(steps, momentum):
    """Wang et al. (2020), section 5."""
    return (steps - momentum * (1 - momentum**steps) / (1 - momentum)) / (1 - momentum)


def top_k(vector, state, key, share):
    wanted = vector + state.get(key, 0)
    sent = np.where(np.abs(wanted) >= np.sort(np.abs(wanted))[-math.ceil(share * len(wanted))], wanted, 0)
    state[key] = wanted - sent
    return sent


def reference_weights(data, run, steps_of=None):
    """Quantising is taken as lossless. `steps_of(row)` is how many steps a device took, if not all."""
    scenario, training = run.scenario, run.scenario.training
    x, y = data["x_train"] / 255, np.where(data["y_train"] % 2 == 0, 1.0, -1.0)
    held, fresh = holdings_by_round(run), restarts(run)
    weights, controls, states, known = [np.zeros(x.shape[1])], [np.zeros(x.shape[1])], {}, {}
    for round_ in range(1, run.summary["rounds_done"] + 1):
        changes, sizes, taus = [], [], []
        for row in (row for row in run.devices if row["round"] == round_ and row["status"] == "trained"):
            name, began = row["device"], round_ - row["staleness"]
            state = states.setdefault((name, sum(first <= began for first in fresh.get(name, ()))), {})
            rows, start, control = held(began)[f"held.{name}"], weights[began - 1], controls[began - 1]
            rate = training.learning_rate * training.learning_rate_decay ** (began - 1)
            steps = steps_of(row) if steps_of else training.local_steps
            correction = control - state.get("c", 0) if training.algorithm == "scaffold" else 0
            change = descend(start, x[rows], y[rows], steps, rate, scenario.model.l2, training.momentum, correction)
            change, tau = change - start, nova_steps(steps, training.momentum)
            sent = {"change": change}
            if training.algorithm == "scaffold":
                sent["control"], first = -change / (tau * rate) - control, "c" not in state
                state["c"] = state.get("c", 0) + sent["control"]
            if scenario.compression.method == "top-k":
                sent = {key: top_k(vector, state, key, scenario.compression.share) for key, vector in sent.items()}
            if training.algorithm == "scaffold":
                known[name] = (len(rows), sent["control"] + (0 if first else known[name][1]))
            changes.append(sent["change"] / math.sqrt(1 + row["staleness"]))
            sizes.append(len(rows))
            taus.append(tau)
        if training.algorithm == "fednova" and sizes:
            changes = [np.average(taus, weights=sizes) * c / tau for c, tau in zip(changes, taus, strict=True)]
        weights.append(weights[-1] + (np.average(changes, axis=0, weights=sizes) if sizes else 0))
        fleet = sum(map(len, held(round_).values()))
        controls.append(sum(n * c for n, c in known.values()) / fleet if known and sizes else controls[-1])
    return weights[-1]
