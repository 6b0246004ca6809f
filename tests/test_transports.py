"""A drawn scenario gives one result over gRPC and in memory, on both modelled clocks, and across an interruption."""

import numpy as np
import pytest

import sidelink

MEASURED = {"measured_s", "measured_compute_s", "overhead_s", "scoring_s", "wall_s", "time"}
TOTALS = ("modelled_s", "energy_j", "bytes", "baseline_s", "wasted_j", "samples_sent", "idle_device_s", "accuracy")
CHOICES = [
    [
        {"selection.devices": 2, "selection.concurrency": 3},
        {"selection.devices": 2, "selection.extra": 0.5},
        {"selection.devices": 3, "selection.policy": "oort"},
        {"training.deadline_s": 0.45, "training.partial_work": True},
        {"selection.devices": 2, "selection.concurrency": 4, "selection.policy": "oort"},
    ],
    [
        {"training.algorithm": "scaffold", "edge.policy": "learned"},
        {"training.algorithm": "fednova", "training.momentum": 0.4, "edge.policy": "random", "edge.task": "round"},
        {
            "training.learning_rate_decay": 0.95,
            "edge.policy": "learned",
            "edge.task": "round",
            "edge.keep_blocks": False,
        },
        {"training.algorithm": "scaffold"},
    ],
    [{"compression.method": "top-k", "compression.share": 0.2}, {"compression.method": "quantise"}, {}],
    [{"d2d.policy": "mix", "d2d.shared_radio": True}, {"d2d.policy": "balance"}, {"d2d.policy": "off"}],
    [
        {"world.cpu_jitter": 0.2, "world.dropout": 0.1},
        {"world.fading": "rayleigh", "devices.*.uplink_bps": 1e5, "radio.downlink": "unicast"},
        {"devices.*.availability": {"online_s": 2, "offline_s": 0.5}, "d2d.recall_after_s": 0.3},
    ],
    [
        {},
        {"strategy.name": "FedAdam", "strategy.options.eta": 0.01},
        {"strategy": {"name": "FedProx", "options": {"proximal_mu": 0.5}}},
    ],
    [{}, {"training.batch_size": 64}, {"model.kind": "mlp", "model.hidden": [5], "training.batch_size": 50}],
    [{}, {"devices.*.private_fraction": 0.3}],
]


def drawn(seed):
    """The first seeds between them have every choice."""
    rng, settings = np.random.default_rng(seed), {"seed": seed, "training.rounds": 8}
    for n, options in enumerate(CHOICES):
        settings |= options[(seed + n) % len(options) if seed < 5 else rng.integers(len(options))]
    return settings


def assert_same(run, other):
    np.testing.assert_array_equal(run.weights, other.weights)
    assert [run.summary[key] for key in TOTALS] == [other.summary[key] for key in TOTALS]
    for table in ("rounds", "devices", "transfers"):
        one, two = ([{k: row[k] for k in row.keys() - MEASURED} for row in getattr(r, table)] for r in (run, other))
        assert one == two, table


@pytest.mark.parametrize("seed", range(8))
def test_transport_and_clock_change_nothing(run_small, seed):
    paced = {"runtime.clock": "emulated", "runtime.speed": 20}
    real = {"runtime.transport": "grpc", "runtime.processes": 1 + seed % 4} | (paced if seed % 2 else {})
    assert_same(run_small(drawn(seed)), run_small(drawn(seed) | real))


@pytest.mark.parametrize("more", [{"world.dropout": 0.3}, {"training.deadline_s": 0.3, "d2d.policy": "off"}])
def test_skipping_the_steps_of_late_devices_in_memory_changes_nothing(run_small, run_real, more):
    settings = {"selection": {"devices": 2, "extra": 1.0}, "world.cpu_jitter": 0.5, "training.rounds": 12} | more
    settings |= {"training.algorithm": "scaffold", "compression.method": "top-k", "devices.*.uplink_bps": 1e3}
    assert_same(run := run_small(settings), run_real(settings))
    assert run.summary["wasted_j"] > 0


def test_the_centralised_reference_is_the_same_over_grpc_and_resumed(run_small, interrupt_small):
    settings = {"training.centralised": True, "d2d.policy": "off", "training.batch_size": 100}
    assert_same(run := run_small(settings), run_small(settings | {"runtime.transport": "grpc"}))
    assert_same(run, sidelink.resume(interrupt_small(settings, 3), report=False))


@pytest.mark.parametrize("seed", range(16))
def test_a_resumed_run_is_the_unbroken_one(run_small, interrupt_small, seed):
    run, unbroken = sidelink.resume(interrupt_small(drawn(seed), 2 + seed % 5), report=False), run_small(drawn(seed))
    assert run.summary["event_counts"]["resumed"] == 1
    np.testing.assert_array_equal(run.weights, unbroken.weights)
    for key in ("modelled_s", "energy_j", "wasted_j", "samples_sent"):
        assert [row[key] for row in run.rounds] == pytest.approx([row[key] for row in unbroken.rounds], rel=1e-9)


def test_a_run_in_memory_leaves_the_process_as_it_was(run_small, capfd):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    run_small({"strategy.name": "FedAvgM", "edge.policy": "all"})
    assert (np.random.get_state()[1] == before).all() and capfd.readouterr() == ("", "")  # noqa: NPY002


@pytest.mark.parametrize("closing", [{"selection.extra": 1.0}, {"selection.concurrency": 4}])
def test_an_emulated_round_closes_without_its_straggler(run_small, closing):
    """The straggler's round would take a day."""
    settings = {"d2d.policy": "off", "devices.slow.clock_hz": 1e3, "selection.devices": 2, "training.rounds": 3}
    real = {"runtime.transport": "grpc", "runtime.clock": "emulated", "runtime.speed": 5}
    run = run_small(settings | closing | real)
    assert all(row["measured_s"] >= row["modelled_s"] / 5 for row in run.rounds)
    assert {row["status"] for row in run.devices if row["device"] == "slow-0" and row["round"]} <= {"late", "working"}
