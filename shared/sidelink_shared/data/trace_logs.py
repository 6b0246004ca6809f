"""The traces that network tools write: iperf3's reports and Mahimahi's packet times."""

import json
import re
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from sidelink_shared.data.table import Floats, Table
from sidelink_shared.data.table_text import Text
from sidelink_shared.errors import InputError

Direction = Literal["uplink", "downlink"]

_PACKET_BITS = 8 * 1500
_INTERVAL = re.compile(
    r"\[ *(?P<stream>\d+|SUM)\](?:\[(?P<role>[TR]X-[CS])\])? +(?P<start>\d+\.\d+) *- *(?P<end>\d+\.\d+) +sec +"
    r"[\d.]+ +\w?Bytes +(?P<rate>\d+\.?\d*) +(?P<prefix>[KMGT]?)(?P<kind>bits|Bytes)/sec(?P<rest>.*)"
)


class Rates(NamedTuple):
    """Rates that follow each other without a break."""

    bps: Floats
    durations_s: Floats


def is_iperf(head: list[str]) -> bool:
    return "".join(head).lstrip().startswith("{") or any("/sec" in line and _INTERVAL.search(line) for line in head)


def read_iperf(text: Text) -> dict[Direction, Rates]:
    """The client is the device. The closing totals and omitted seconds are left out, and parallel streams summed."""
    with text.open() as file:
        report = file.read()
    found = _json_intervals(text.path, report) if report.lstrip().startswith("{") else _text_intervals(report)
    if not any(found.values()):
        raise InputError(f"{text.path}: this iperf3 report has no intervals; record it with -i 1")
    return {direction: Rates(*np.array(rows, float).T) for direction, rows in found.items() if rows}


def mahimahi_rates(table: Table) -> Rates:
    """Each line is the millisecond by which one packet is delivered. The trace repeats, so the last is 0 too."""
    times_ms = table.numbers(0)
    if len(table.columns) > 1:
        raise table.error(0, "a Mahimahi trace has one number a line; for a table of rates, give its unit")
    if (wrong := (times_ms % 1 != 0) | (np.diff(times_ms, prepend=0) < 0)).any() or not times_ms[-1]:
        cause = "a Mahimahi trace holds whole milliseconds that count up; for a table of rates, give its unit"
        raise table.error(int(wrong.argmax()), cause)
    ends_ms, packets = np.unique(np.where(times_ms > 0, times_ms, times_ms[-1]), return_counts=True)
    durations_ms = np.diff(ends_ms, prepend=0)
    return Rates(1000 * _PACKET_BITS * packets / durations_ms, durations_ms / 1000)


def _json_intervals(path: Path, report: str) -> dict[Direction, list[tuple[float, float]]]:
    try:
        tree = json.loads(report)
        reverse = tree.get("start", {}).get("test_start", {}).get("reverse")
        keys: dict[Direction, str] = {"downlink" if reverse else "uplink": "sum"}
        keys.setdefault("downlink", "sum_bidir_reverse")
        sums = {way: [interval[key] for interval in tree["intervals"] if key in interval] for way, key in keys.items()}
        return {
            way: [(float(s["bits_per_second"]), float(s["end"] - s["start"])) for s in found if not s.get("omitted")]
            for way, found in sums.items()
        }
    except KeyError, TypeError, AttributeError, OverflowError:
        raise InputError(f"{path}: is JSON, but not a report of iperf3 --json") from None


def _text_intervals(report: str) -> dict[Direction, list[tuple[float, float]]]:
    server_sends = "Accepted connection" in report and re.search(r"Cwnd|(?<!/)Total Datagrams", report)
    reverse = "Reverse mode" in report or server_sends
    lines = list(_INTERVAL.finditer(report))
    summed = any(line["stream"] == "SUM" for line in lines)
    found: dict[Direction, list[tuple[float, float]]] = {"uplink": [], "downlink": []}
    reached_s = dict.fromkeys(found, 0.0)
    for line in lines:
        way: Direction = "downlink" if (line["role"] in ("RX-C", "TX-S") if line["role"] else reverse) else "uplink"
        start_s, end_s = float(line["start"]), float(line["end"])
        total = re.search("sender|receiver", line["rest"]) or (not start_s and 0 < 0.9 * reached_s[way] <= end_s)
        if total or "omitted" in line["rest"] or (summed and line["stream"] != "SUM"):
            continue
        base, bits = (1024, 8) if line["kind"] == "Bytes" else (1000, 1)
        found[way].append((float(line["rate"]) * bits * base ** " KMGT".index(line["prefix"] or " "), end_s - start_s))
        reached_s[way] = end_s
    return found
