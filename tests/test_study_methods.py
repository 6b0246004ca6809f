import json
import math
import shutil
import statistics
import tomllib
from dataclasses import replace

import pytest
import tomli_w

import sidelink
from sidelink import compare, read_study
from sidelink.study import exports, methods, tables, tuning
from sidelink.study.censored import Bounds
from sidelink.study.results import Arm
from studies import LOCAL, Log, read_csv, results
from support import cli, small_scenario

RATES = [0.02, 0.1, 0.3, 1e4]
OWN = [
    {"name": "Plain", "set": {"d2d.policy": "off"}, "tune": {"training.learning_rate": RATES}},
    {
        "name": "Momentum",
        "set": {"d2d.policy": "off", "strategy.name": "FedAvgM"},
        "tune": {"strategy.options.server_momentum": [0.0, 0.5], "training.learning_rate": [0.02, 0.1]},
    },
    {"name": "Fixed", "set": {"d2d.policy": "off", "training.learning_rate": 0.001}},
]
OPTIONS = {"seeds": 2, "tune_seeds": 3, "target": 0.8, "report": False}


@pytest.fixture(scope="module")
def tuned(blobs_file, tmp_path_factory):
    scenario = small_scenario(blobs_file) | {"methods": OWN}
    return scenario, compare(scenario, out=tmp_path_factory.mktemp("tuned"), **OPTIONS)


def scenario_of(name, small, overrides=None):
    base = sidelink.load(small, overrides)
    (method,) = methods.resolve(name, base)
    return methods.applied(base, name, method.set), method


def test_tuning_picks_the_least_median_time_on_other_seeds(tuned):
    """Worked out again from the tuning runs' own folders."""
    _, study = tuned
    times_s = {}
    for run in map(sidelink.read_run, study.folder.glob("tuning/*plain*")):
        assert run.scenario.seed not in (0, 1)
        reached = run.summary["status"] == "complete" and run.summary["accuracy"] >= 0.8
        times_s.setdefault(run.scenario.training.learning_rate, []).append(
            run.summary["modelled_s"] if reached else math.inf
        )
    assert {rate: len(each) for rate, each in times_s.items()} == dict.fromkeys(RATES, 3)
    assert min(times_s, key=lambda rate: statistics.median(times_s[rate])) == 0.3
    plain, momentum, fixed = study.arms
    assert plain.tuning.chosen == {"training.learning_rate": 0.3} and plain.tuning.at_end == []
    assert [sidelink.read_run(trial.folder).scenario.training.learning_rate for trial in plain.trials] == [0.3] * 2
    assert len(momentum.grid) == 4 and "training.learning_rate" in momentum.tuning.at_end and fixed.tuning is None
    assert "learning_rate=0.1 *" in tables.tuned(study).rows[1][1]


def test_a_diverged_setting_fails_nothing_and_is_not_tried_again(tuned, tmp_path):
    scenario, study = tuned
    assert [trial.hopeless for trial in study.arms[0].grid[-1].trials] == [True] * 3
    study.raise_if_unfinished()
    again = compare(scenario, out=shutil.copytree(study.folder, tmp_path / "copy"), watcher=(log := Log()), **OPTIONS)
    assert log.plans == [(24, 24), (6, 6)] and results(again) == results(study)


def test_a_row_that_misses_gets_a_bound_and_no_gain(tuned):
    fixed, (plain_runs, _, fixed_runs) = tuned[1].table[2], (tuned[1].runs[n : n + 2] for n in (0, 2, 4))
    assert (fixed["reached"], fixed["time_gain"]) == (1, None)
    pairs = [
        (a["time_to_target_s"], b["time_to_target_s"], b["modelled_s"])
        for a, b in zip(plain_runs, fixed_runs, strict=True)
    ]
    assert fixed["time_gain_at_least"] == pytest.approx(statistics.median(a / (b or math.inf) for a, b, _ in pairs))
    assert fixed["time_gain_at_most"] == pytest.approx(statistics.median(a / (b or end) for a, b, end in pairs))
    assert len(read_csv(tuned[1].folder / "tuning.csv")) == 8


def test_the_exported_methods_give_the_same_runs_with_no_tuning(tuned, tmp_path):
    scenario, study = tuned
    plain = {key: value for key, value in scenario.items() if key != "methods"}
    (path := tmp_path / "scenario.toml").write_text(tomli_w.dumps(plain) + (study.folder / "methods.toml").read_text())
    out = shutil.copytree(study.folder, tmp_path / "copy")
    again = compare(path, out=out, watcher=(log := Log()), **OPTIONS)
    assert log.plans == [(6, 6)] and results(again) == results(study)
    assert not (out / "tuning.csv").exists()


def test_the_report_and_the_command_show_what_was_tuned(tuned, tmp_path):
    scenario, study = tuned
    (tmp_path / "scenario.toml").write_text(tomli_w.dumps(scenario))
    shutil.copytree(study.folder, tmp_path / "out")
    options = ["--methods", "momentum,Plain", "--target", "0.8", "--seeds", "2", "--out", "out"]
    done = cli("compare", "scenario.toml", *options, cwd=tmp_path)
    assert (
        done.returncode == 0
        and "Gain over Momentum" in done.stdout
        and "end of its grid" in " ".join(done.stdout.split())
    )
    assert "Every setting tried" in (tmp_path / "out" / "report.html").read_text()
    assert json.loads((tmp_path / "out" / "study.json").read_text())["cells"][1]["tuning"]["chosen"]


def test_a_miss_ranks_last_and_then_accuracy_decides(tuned):
    def arm(label, median, reached, like):
        return Arm(label, {}, like.trials, reached=reached, medians={"time_to_target_s": median})

    good, poor = tuned[1].arms[0], tuned[1].arms[2]
    slow, early_miss = arm("slow", Bounds(90, 90), 2, poor), arm("early", Bounds(1, math.inf), 0, poor)
    accurate_miss = arm("accurate", Bounds(50, math.inf), 0, good)
    assert tuning.best([early_miss, accurate_miss, slow]) is slow
    assert tuning.best([early_miss, accurate_miss]) is accurate_miss


def test_with_no_target_tuning_aims_at_the_first_methods_best(small, tmp_path):
    own = {"name": "Plain", "tune": {"training.learning_rate": [0.001, 0.2]}}
    study = compare(small, methods=[own], tune_seeds=1, overrides=LOCAL, out=tmp_path, report=False)
    assert study.arms[0].tuning.target == pytest.approx(study.tuning[1]["accuracy"], abs=1e-3)
    assert [row["chosen"] for row in study.tuning] == [False, True] and study.table[0]["reached"] == 1


def test_every_built_in_method_runs_and_differs_from_the_others(small, tmp_path):
    names = [*methods.BUILT_IN, "d2d+edge", "fedavgm+oort+top-k+d2d"]
    uneven = {"devices.slow.samples": 150, "training.batch_size": 50, "training.learning_rate": 0.02}
    study = compare(small, methods=names, tune_seeds=0, overrides=uneven, out=tmp_path, report=False)
    study.raise_if_unfinished()
    assert len({(row["modelled_s"], row["loss"]) for row in study.table}) == len(names)
    for name, row in zip(names, study.table, strict=True):
        assert (row["samples_sent"] > 0) == any(part in name for part in ("d2d", "edge", "centralised")), name


@pytest.mark.parametrize("name", methods.BUILT_IN)
@pytest.mark.parametrize("cohort", [{}, {"selection.devices": 3}])
def test_a_built_in_grid_is_valid_and_holds_the_untuned_setting(small, name, cohort):
    scenario, method = scenario_of(name, small, cohort)
    tried = [each.scenarios[0] for each in tuning.candidates(sidelink.load(small, cohort), method, 1, None)]
    assert scenario.model_copy(update={"seed": tuning.SEED_OFFSET}) in tried and len(set(map(repr, tried))) == len(
        tried
    )


def test_a_built_in_method_drops_the_scenarios_own_but_keeps_its_cohort(small):
    busy = {"strategy": {"name": "FedAvgM", "options": {"server_momentum": 0.5, "fraction_train": 0.75}}}
    busy |= {"d2d.policy": "mix", "edge.policy": "exact", "compression.method": "top-k", "training.deadline_s": 9}
    busy |= {"selection.extra": 0.3, "training.algorithm": "fednova"}
    assert scenario_of("fedavg", small, busy)[0] == scenario_of("fedavg", small, {"selection.devices": 3})[0]
    combined, method = scenario_of("FedAdam + deadline + d2d", small, busy)
    assert (combined.d2d.policy, combined.edge.policy, combined.training.deadline_s) == ("mix", "off", 9)
    assert combined.strategy.options.keys() == {"eta"}
    assert method.tune.keys() == {"training.learning_rate", "strategy.options.eta"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("fedbuf", "did you mean fedbuff"),
        ("fedavg+", "none is named ''"),
        ("fedavgm+fedadam", "fedadam sets strategy.name, and so does another"),
        ("fedbuff+over-selection", "none is spare"),
        ("centralised+d2d", "nothing to act on"),
        ("oort,oort", "two are named 'oort'"),
        ("", "name at least one"),
        ([{"name": "A", "set": {"training.runds": 3}}], "A: training.runds: unknown key; did you mean rounds"),
        ([{"name": "A", "tune": {"training.learning_rate": [0.1, -1]}}], "tuning A, learning_rate=-1"),
        ([{"name": "A", "tune": {"training.learning_rate": 0.1}}], "tune.training.learning_rate: .*list"),
        ([{"name": "A", "tune": {"training.learning_rate": []}}], "at least 1 item"),
        ([{"name": "A", "tune": {"training.rounds": list(range(1, 4000))}}], "past the limit"),
        ([{"name": "A", "set": {"seed": 3}}], "under the same seeds"),
        ([{"name": "A", "set": {"training.target_accuracy": 0.1}}], "timed to one target"),
        ([OWN[0], {"name": "B", "set": {"strategy.name": "Nobody"}}], "B: strategy.name"),
    ],
)
def test_a_bad_method_is_refused_before_any_run(small, tmp_path, given, message):
    with pytest.raises(sidelink.InputError, match=message):
        compare(small, methods=given, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_methods_keys_may_be_unquoted_and_its_files_lie_beside_the_scenario(small, tmp_path):
    (tmp_path / "beside_policy.py").write_text("def plan(problem, rng):\n    return []\n")
    listed = """
        [[methods]]
        name = "Mine"
        set = { d2d.policy = "beside_policy:plan", training.deadline_s = "none", devices.slow.uplink_trace = "t.csv" }
    """
    (path := tmp_path / "s.toml").write_text(tomli_w.dumps(small) + listed)
    scenario, _ = scenario_of("mine", path, {"training.deadline_s": 2})
    assert (scenario.training.deadline_s, scenario.training.rounds) == (None, 6)
    assert scenario.devices[0].uplink_trace == tmp_path / "t.csv" and tmp_path in scenario.python_path


def test_a_study_that_was_stopped_while_tuning_has_a_report(small, tmp_path):
    class Interrupt(sidelink.StudyWatcher):
        def planned(self, folder, runs, done):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare(small, methods="fedavg", out=tmp_path, watcher=Interrupt())
    assert read_study(tmp_path).runs == [] and "fedavg" in sidelink.write_report(tmp_path).read_text()


def test_a_label_stays_text_in_every_export(tuned):
    label = "=a|b_ <i> [x](y) $5 & 10% \\input{z}\nq"
    study = replace(tuned[1], arms=(replace(tuned[1].arms[0], label=label), *tuned[1].arms[1:]))
    assert r"| =a\|b\_ \<i> [x]\(y) \$5 \& 10% \\input{z} q | 2 of 2 |" in exports.markdown(study)
    assert r"=a\textbar{}b\_ $<$i$>$ {[}x{]}(y) \$5 \& 10\% \textbackslash{}input\{z\}\\q" in exports.latex(study)
    assert tomllib.loads(exports.methods_toml(study))["methods"][0]["name"] == label
