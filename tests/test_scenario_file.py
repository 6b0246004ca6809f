"""Scenario files, overrides, fleets from a CSV, and the devices that follow."""

import re
from pathlib import Path

import numpy as np
import pytest

from data_helpers import scenario_in
from sidelink_shared.config import fleet, limits, scenario_file
from sidelink_shared.config.data import TraceFile
from sidelink_shared.config.scenario import Section, Spells
from sidelink_shared.data.intervals import read_intervals
from sidelink_shared.errors import InputError

DEVICE = '[[devices]]\nname = "a"\nclock_hz = 1e9\n'
FLEET = "name,count,clock_hz,private_fraction,uses_edge,x_m,y_m\nslow,2,1.5e9,0.25,false,,\nfast,,2600000000,,,-3.5,4\n"
AS_TABLES = [
    {"name": "slow", "count": 2, "clock_hz": 1.5e9, "private_fraction": 0.25, "uses_edge": False},
    {"name": "fast", "clock_hz": 2.6e9, "positions_m": [[-3.5, 4]]},
]


def read(folder, text, *settings):
    (folder / "s.toml").write_text(text, encoding="utf-8")
    return scenario_file.read(folder / "s.toml", scenario_file.parse_settings(settings))


def read_fleet(folder, table, *settings):
    (folder / "phones.csv").write_text(table, encoding="utf-8", newline="")
    return read(folder, 'fleet = "phones.csv"', *settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DEVICE + "[training]\nround = 3", "training.round: unknown key; did you mean rounds?"),
        ('flet = "a.csv"\n' + DEVICE, "did you mean fleet?"),
        (DEVICE + 'fleet = "a.csv"', "fleet belongs at the top of the file"),
        (DEVICE.replace("1e9", "-1"), "devices[0].clock_hz: should be greater than 0, not -1"),
        (DEVICE.replace("1e9", "nan"), "devices[0].clock_hz: should be a finite number"),
        (DEVICE.replace("1e9", '"1 GHz"'), "should be a valid number, not '1 GHz'"),
        (DEVICE.replace("1e9", "{uniform = [2, 1]}"), "uniform should be [low, high]"),
        (DEVICE + "samples = 1.5", "samples: should be a whole number"),
        ("[devices]\nclock_hz = 1", "each headed [[devices]]"),
        ("", "devices: required"),
        ("format = 99\n" + DEVICE, "newer than this Sidelink's"),
        ("data = 3\n" + DEVICE, "data: should be a [section]"),
        ("fleet = 3", "fleet: should be the path"),
        ("seed = \n", "line 1"),
        ((DEVICE + "count = 3000\n") * 2, "6,000 devices are past the limit"),
        pytest.param("#" * (limits.SCENARIO_BYTES + 1), "at most 4 MiB", id="too large"),
    ],
)
def test_errors_name_the_file_the_key_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"s.toml: .*{re.escape(message)}"):
        read(tmp_path, text)


def test_paths_are_relative_to_the_file_and_overrides_to_the_working_directory(tmp_path):
    scenario = read(tmp_path, '[data]\nsource = "d.csv"\n' + DEVICE, "devices.a.uplink_trace=t.csv")
    assert scenario.data.source == str(tmp_path / "d.csv")
    assert scenario.devices[0].uplink_trace == Path.cwd() / "t.csv"


def test_overrides_reach_groups_by_name_number_or_star(tmp_path):
    text = DEVICE + "samples = 5\n" + DEVICE.replace('"a"', '"b"')
    scenario = read(tmp_path, text, "devices.*.count=2", "devices.b.clock_hz=2e9", "devices[0].samples=none")
    assert [(g.count, g.clock_hz, g.samples) for g in scenario.devices] == [(2, 1e9, None), (2, 2e9, None)]
    with pytest.raises(InputError, match="nothing is named or numbered 'c'"):
        read(tmp_path, text, "devices.c.count=2")


@pytest.mark.parametrize(
    "table",
    [
        FLEET,
        FLEET.replace(",", ";").replace(".", ",").replace("2600000000", "2.600.000.000").replace("\n", "\r\n"),
        "\ufeffOur lab\n\n" + FLEET.replace("clock_hz", "Clock (Hz)").replace("0.25", "25%").replace("false", "No"),
        FLEET.replace("y_m\n", "y_m,Notes\n").replace(",4\n", ',4,"new, fast"\n,,,\n').replace("slow,2", "slow,2.0"),
        FLEET + "Total,3,4100000000,0.25,,-3.5,4\n",
        "".join(f"{n - 1 if n else ''},{line}\n" for n, line in enumerate(FLEET.splitlines())),
    ],
)
def test_a_fleet_table_equals_the_same_groups_in_toml(tmp_path, table):
    assert read_fleet(tmp_path, table) == scenario_in(tmp_path, AS_TABLES)


def test_a_fleet_table_s_lists_paths_and_overrides(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "f.csv").write_text('name,clock_hz,lends_to,data\n7,1,"b, 7",{device}.npz\nb,1,nobody,\n')
    added = fleet.devices(read(tmp_path, 'fleet = "lab/f.csv"\n' + DEVICE, "devices.b.clock_hz=5"))
    assert [(d.name, d.clock_hz, d.lends_to) for d in added] == [
        ("a-0", 1e9, None),
        ("7-0", 1, ("b-0", "7-0")),
        ("b-0", 5, ()),
    ]
    assert added[1].data == tmp_path / "lab" / "7-0.npz"
    assert [group.name for group in read(tmp_path, DEVICE, f"fleet={tmp_path}/lab/f.csv").devices] == ["7", "b"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FLEET.replace("clock_hz", "clock_ghz"), "clock_ghz: unknown column; did you mean clock_hz?"),
        (FLEET.replace("1.5e9", "-1"), "line 2: clock_hz: should be greater than 0"),
        (FLEET.replace("1.5e9", "1.5 GHz"), "line 2: clock_hz: '1.5 GHz' is not a number"),
        (FLEET.replace("1.5e9", ""), "line 2: clock_hz: required"),
        (FLEET.replace("false", "maybe"), "line 2: uses_edge: should be a valid boolean"),
        (FLEET.replace(",4\n", ",\n"), "line 3: give both x_m and y_m"),
        (FLEET.replace("x_m", "count"), "two columns are named count"),
        (FLEET.replace("private_fraction", ""), "line 1: the column that holds '0.25' has no name"),
        (FLEET.replace("name", ""), "line 1: the column that holds 'slow' has no name"),
        (FLEET.replace("0.25", "NA"), "line 2: private_fraction: 'NA' is not a number"),
        (FLEET + ",3,4.1e9\n", "line 4: this row looks like totals"),
        ('name,clock_hz,notes\na,1,"old\nb,2,ok\n', "line 2: a quote is left open"),
        ("name,clock_hz\n", "no devices"),
        ("speed\n1\n", "no header with a column named clock_hz"),
        pytest.param("clock_hz\n" + "1\n" * 5001, "past the limit of 5,000 devices", id="too many"),
    ],
)
def test_a_bad_fleet_table_is_explained(tmp_path, table, message):
    with pytest.raises(InputError, match=f"phones.csv.*{re.escape(message)}"):
        read_fleet(tmp_path, table)


def test_a_fleet_table_takes_real_names_traces_and_availability(tmp_path):
    table = (
        "name,clock_hz,lends_to,downlink_trace,downlink_trace_unit,availability,online_s,offline_s\n"
        '"Moto G (5G, 2022)",1,,{device}.log,kbps,on.csv\n'
        'Galaxy S21+ SM-G996B/DS,2,"Moto G (5G, 2022)",t.up,,,60,30\n'
    )
    moto, galaxy = fleet.devices(read_fleet(tmp_path, table, "devices.1.downlink_trace.column=uplink"))
    assert (galaxy.name, galaxy.lends_to) == ("Galaxy S21+ SM-G996B-DS-0", ("Moto G (5G, 2022)-0",))
    assert moto.downlink_trace == TraceFile(path=tmp_path / "Moto G (5G, 2022)-0.log", unit="kbps")
    assert galaxy.downlink_trace == TraceFile(path=tmp_path / "t.up", column="uplink")
    assert (moto.availability, galaxy.availability) == (tmp_path / "on.csv", Spells(online_s=60, offline_s=30))


def test_online_intervals_are_for_a_device_its_group_or_all(tmp_path):
    path = tmp_path / "on.csv"
    path.write_text("Device;Start (s);End (s)\na-0;20;30,5\na;0;10\n;8;12\nb-1;5;5\n")
    assert read_intervals(path, "a-0") == ((0, 12), (20, 30.5))
    assert read_intervals(path, "b-1") == ((8, 12),)
    for text, message in [
        ("device,start_s,end_s\na,0,1\n", "no row is for b-0"),
        ("start_s,end_s\n0,1\n5,4\n", "line 3: end_s is before start_s"),
        ("start_s,end_s\n0,\n", "line 2: give both"),
        ("phone,start_s,end_s\na,0,1\n", "name the column device"),
    ]:
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_intervals(path, "b-0")


def test_drawn_values_follow_their_distributions_and_the_seed(tmp_path):
    group = {
        "count": 2000,
        "clock_hz": {"lognormal": [2e9, 0.5]},
        "samples": {"uniform": [10, 20]},
        "tx_power_w": {"choice": [1, 2]},
    }
    devices = fleet.devices(scenario_in(tmp_path, [group]))
    logs = np.log([device.clock_hz / 2e9 for device in devices])
    assert (np.median(logs), logs.std()) == pytest.approx((0, 0.5), abs=0.04)
    assert {device.samples for device in devices} == set(range(10, 21))
    assert {device.tx_power_w for device in devices} == {1, 2}
    radii = np.hypot(*np.array([device.position_m for device in devices]).T)
    assert radii.max() <= 200.01 and (radii < 100).mean() == pytest.approx(0.25, abs=0.03)
    assert devices != fleet.devices(scenario_in(tmp_path, [group], seed=1))


def test_a_written_scenario_gives_the_same_devices(tmp_path):
    scenario = read_fleet(tmp_path, FLEET, "devices.slow.clock_hz={uniform = [1e9, 2e9]}")
    (tmp_path / "phones.csv").unlink()
    for version in (scenario, fleet.pinned(scenario)):
        assert fleet.devices(read(tmp_path, scenario_file.dumps(version))) == fleet.devices(scenario)


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ({"lends_to": ["ghost"]}, "lends_to: no device or group is named 'ghost'"),
        ({"private_fraction": {"uniform": [2, 3]}}, "private_fraction: the distribution gave"),
        ({"samples": {"choice": [1e18]}}, "samples: the distribution gave"),
    ],
)
def test_a_fleet_that_cannot_be_drawn_is_explained(tmp_path, group, message):
    with pytest.raises(InputError, match=message):
        fleet.devices(scenario_in(tmp_path, [group]))


def test_the_manual_lists_every_key():
    manual = (Path(__file__).parent.parent / "docs" / "scenario.md").read_text(encoding="utf-8")
    sections = [section for section in Section.__subclasses__() if section.__module__ == Section.__module__]
    assert [
        key for section in sections for key in section.model_fields if not re.search(rf"[`\[.]{key}\b", manual)
    ] == []


def test_a_method_s_paths_and_code_are_found_beside_the_file(tmp_path):
    keys = '"devices.a.uplink_trace.path" = "t.csv", "data.source" = "mnist", "d2d.policy" = "mine:plan"'
    scenario = read(tmp_path, f'{DEVICE}[[methods]]\nname = "m"\nset = {{ {keys} }}\ntune.fleet = ["f.csv"]')
    assert list(scenario.methods[0].set.values()) == [str(tmp_path / "t.csv"), "mnist", "mine:plan"]
    assert scenario.methods[0].tune == {"fleet": [str(tmp_path / "f.csv")]} and tmp_path in scenario.python_path
