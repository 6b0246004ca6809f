"""Client algorithms, codecs and the rules that close a round, against NumPy and plain arithmetic."""

import itertools
import math

import numpy as np
import pytest

import sidelink
from reference import descend, reference_weights
from sidelink.setup import set_up
from sidelink_shared.data.privacy import private_mask
from sidelink_shared.learning.codecs import build_codec
from support import numpy_run, shards

OFF = {"d2d.policy": "off"}
OWN_ROUND_S = {"slow-0": 1.0, "medium-0": 0.5, "fast-0": 0.25, "fastest-0": 0.125}
CLOSING = {
    "all": {},
    "sampled": {"selection.devices": 2},
    "oort": {"selection.devices": 2, "selection.policy": "oort"},
    "extra": {"selection.devices": 2, "selection.extra": 0.5},
    "fedbuff": {"selection.devices": 2, "selection.concurrency": 3},
}
LEARNING = {
    "momentum": {"training.momentum": 0.5, "training.learning_rate_decay": 0.9, "training.local_steps": 3},
    "scaffold": {"training.algorithm": "scaffold"},
    "top-k": {"compression.method": "top-k", "compression.share": 0.3},
    "all three": {
        "training.algorithm": "scaffold",
        "training.momentum": 0.3,
        "compression.method": "top-k",
        "compression.share": 0.5,
        "edge.policy": "random",
        "d2d.policy": "mix",
    },
}


def rows_of(run, round_, status=None):
    return [row for row in run.devices if row["round"] == round_ and status in (None, row["status"])]


@pytest.mark.parametrize(("closing", "learning"), list(itertools.product(CLOSING, LEARNING)))
def test_every_pair_of_methods_trains_as_numpy_does(run_small, blobs, closing, learning):
    run = run_small(OFF | CLOSING[closing] | LEARNING[learning] | {"training.rounds": 10})
    assert {row["devices"] for row in run.rounds[1:]} == {4 if closing == "all" else 2}
    np.testing.assert_allclose(run.weights, reference_weights(blobs, run), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("algorithm", "momentum"), [("sgd", 0), ("fednova", 0), ("fednova", 0.6), ("scaffold", 0)])
def test_partial_work_sends_the_steps_that_fit(run_small, blobs, algorithm, momentum):
    deadline = {"training.deadline_s": 0.8, "training.partial_work": True, "training.local_steps": 4}
    run = run_small(OFF | deadline | {"training.algorithm": algorithm, "training.momentum": momentum})
    steps = {"slow-0": 1, "medium-0": 3, "fast-0": 4, "fastest-0": 4}  # of 0.5, 0.25, 0.125 and 0.0625 s
    assert [row["compute_s"] for row in rows_of(run, 1, "trained")] == pytest.approx([0.5, 0.75, 0.5, 0.25])
    expected = reference_weights(blobs, run, lambda row: steps[row["device"]])
    np.testing.assert_allclose(run.weights, expected, atol=1e-5, rtol=0)


def test_over_selection_keeps_the_first_replies_and_charges_the_rest(run_small):
    run = run_small(OFF | CLOSING["extra"])
    for round_ in run.rounds[1:]:
        *first, last = sorted(rows_of(run, round_["round"]), key=lambda row: OWN_ROUND_S[row["device"]])
        close_s = OWN_ROUND_S[first[1]["device"]]
        assert [row["status"] for row in (*first, last)] == ["trained", "trained", "late"]
        assert (round_["modelled_s"], last["compute_s"], round_["wasted_s"]) == pytest.approx([close_s] * 3, rel=1e-3)
        assert last["energy_j"] == round_["wasted_j"] == pytest.approx(0.6 * close_s, rel=1e-3)
        assert (last["bytes_down"], last["bytes_up"]) == (80, 0)


def test_fedbuff_follows_the_order_of_arrivals(run_small, small):
    periods_s = dict(zip(OWN_ROUND_S, (1.0, 0.43, 0.29, 0.17), strict=True))
    for device, period_s in zip(small["devices"], periods_s.values(), strict=True):
        device["clock_hz"] = 1e8 / period_s
    run = run_small(OFF | {"selection.devices": 3, "selection.concurrency": 4, "training.rounds": 8})
    arrivals = sorted((n * period_s, name) for name, period_s in periods_s.items() for n in range(1, 30))[:24]
    closes_s = [at_s for at_s, _ in arrivals[2::3]]
    assert np.cumsum([row["modelled_s"] for row in run.rounds[1:]]) == pytest.approx(closes_s, rel=1e-3)
    for round_ in range(1, 9):
        expected = [
            (name, round_ - 1 - sum(close_s <= at_s - periods_s[name] + 1e-9 for close_s in closes_s))
            for at_s, name in arrivals[3 * round_ - 3 : 3 * round_]
        ]
        assert sorted((row["device"], row["staleness"]) for row in rows_of(run, round_, "trained")) == sorted(expected)
    assert run.summary["energy_j"] == pytest.approx(4 * 0.6 * closes_s[-1], rel=1e-3)  # all four never stop
    assert run.summary["idle_device_s"] == run.summary["wasted_j"] == 0


def test_fedbuff_with_no_staleness_is_fedavg(run_small):
    one_at_a_time = {"selection.devices": 1, "strategy": {"name": "FedAvgM", "options": {"server_momentum": 0.5}}}
    plain, buffered = (run_small(OFF | one_at_a_time | more) for more in ({}, {"selection.concurrency": 1}))
    np.testing.assert_array_equal(buffered.weights, plain.weights)


@pytest.mark.parametrize(
    ("settings", "down", "up"),
    [
        ({}, 80, 80),
        ({"compression.method": "quantise"}, 80, 4 + 8 * 3),
        ({"compression.method": "quantise", "compression.bits": 3}, 80, 4 + 3 * 3),
        ({"compression.method": "top-k", "compression.share": 0.11}, 80, 3 * (4 + 1)),
        ({"training.algorithm": "scaffold"}, 160, 160 + 1),
    ],
)
def test_a_payloads_real_size_is_what_counts(run_small, settings, down, up):
    run = run_small(OFF | settings | {"devices.*.uplink_bps": 1e3, "devices.*.downlink_bps": 2e3})
    for row in rows_of(run, 2):
        assert (row["bytes_down"], row["bytes_up"]) == (down, up)
        assert (row["download_s"], row["upload_s"]) == pytest.approx((8 * down / 2e3, 8 * up / 1e3))
        assert row["energy_j"] == pytest.approx(0.6 * row["compute_s"] + 2 * 8 * up / 1e3)


@pytest.mark.parametrize("bits", [1, 2, 5, 8, 11, 16])
def test_quantising_rounds_to_a_neighbouring_level_without_bias(bits):
    codec = build_codec(sidelink.load("default", {"compression": {"method": "quantise", "bits": bits}}))
    rng = np.random.default_rng(bits)
    update = rng.standard_normal(37, np.float32)
    gap = 2 * np.abs(update).max() / (2**bits - 1)
    decoded = np.array([codec.decode(codec.encode(update, {}, rng), 37) for _ in range(1000)])
    assert len(codec.encode(update, {}, rng)) == 4 + bits * math.ceil(37 / 8)
    assert np.abs(decoded - update).max() < 1.02 * gap
    assert np.abs(decoded.mean(axis=0, dtype=float) - update).max() < 0.08 * gap
    assert not codec.decode(codec.encode(0 * update, {}, rng), 37).any()


def test_a_quantised_run_stays_near_the_exact_one(run_small, blobs):
    run = run_small({"compression.method": "quantise", "compression.bits": 12, "training.algorithm": "scaffold"})
    assert 0 < np.abs(run.weights - reference_weights(blobs, run)).max() < 1e-3


def test_the_edge_trains_on_from_the_weights_that_a_device_sends(run_small, blobs):
    run = run_small(OFF | {"edge.policy": "all", "edge.task": "round", "devices.*.private_fraction": 0.3})
    x, y = blobs["x_train"] / 255, np.where(blobs["y_train"] % 2, -1, 1)
    setup = set_up(run.scenario)
    private = [private_mask(spec, shard) for spec, shard in zip(setup.devices, setup.split.shards, strict=True)]
    weights = np.zeros(20)
    for _ in range(6):
        trained = []
        for rows, kept in zip(shards(run, "after").values(), private, strict=True):
            on_device = descend(weights, x[rows[kept]], y[rows[kept]], 2, 0.1, 0.01)
            trained.append(descend(on_device, x[rows[~kept]], y[rows[~kept]], 2, 0.1, 0.01))
        weights = np.mean(trained, axis=0)
    np.testing.assert_allclose(run.weights, weights, atol=1e-5, rtol=0)
    assert run.summary["samples_sent"] == sum((~kept).sum() for kept in private)
    slow, kept = rows_of(run, 2)[0], private[0].mean()
    assert (slow["compute_s"], slow["offload_s"]) == pytest.approx((kept, (1 - kept) * 1e8 / 2e8))
    assert (slow["bytes_edge"], slow["bytes_up"]) == (0, 80)


def test_a_rounds_placement_is_as_good_as_the_exact_one(run_small):
    settings = OFF | {"edge.task": "round", "devices.*.uplink_bps": 2e4, "training.rounds": 12}
    learned, exact = (run_small(settings | {"edge.policy": policy}).summary for policy in ("learned", "exact"))
    assert learned["modelled_s"] < 1.02 * exact["modelled_s"] < 0.8 * exact["baseline_s"]


def test_the_centralised_reference_pools_what_may_leave(run_small, blobs):
    settings = {"training.centralised": True, "devices.slow.uses_edge": False, "devices.*.uplink_bps": 1e4}
    run = run_small(OFF | settings)
    pool = np.concatenate([rows for name, rows in shards(run, "after").items() if name != "slow-0"])
    np.testing.assert_allclose(run.weights, numpy_run(blobs, lambda _: [pool], run.scenario), atol=1e-5, rtol=0)
    pass_s, upload_s = 3 * 1e8 / 8e8, 200 * (20 + 1) * 8 / 1e4
    assert [row["modelled_s"] for row in run.rounds] == pytest.approx([0, upload_s + pass_s, *[pass_s] * 5])
    assert (run.summary["samples_sent"], run.summary["energy_j"]) == (600, pytest.approx(3 * 2 * upload_s))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"selection.devices": 2, "strategy.options.fraction_train": 0.5}, "give only one"),
        ({"selection.devices": 2, "selection.extra": 0.3, "selection.concurrency": 3}, "uses every reply"),
        ({"selection.extra": 0.3}, "every device is invited already"),
        ({"selection.devices": 5}, "the fleet has only 4"),
        ({"training.partial_work": True}, "set training.deadline_s"),
        ({"edge.policy": "all", "edge.task": "round", "training.algorithm": "scaffold"}, "lacks the state"),
        ({"training.centralised": True}, "d2d.policy: with training.centralised"),
        ({"runtime.clock": "host"}, "the host clock measures real links"),
        ({"training.algorithm": "nova"}, "should be sgd, fednova, scaffold or your own"),
        ({"compression.method": "math:sqrt"}, "should be a subclass of sidelink.Codec"),
    ],
)
def test_settings_that_make_no_sense_are_refused_with_the_reason(run_small, settings, reason):
    with pytest.raises(sidelink.InputError, match=reason):
        run_small(settings)
