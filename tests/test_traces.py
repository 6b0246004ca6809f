"""Bandwidth traces as people record them."""

import json

import numpy as np
import pytest

from sidelink_shared.config import limits
from sidelink_shared.config.data import TraceFile
from sidelink_shared.data.traces import read_trace
from sidelink_shared.errors import InputError
from sidelink_shared.system.trace import Trace, load_trace


def read(tmp_path, text, name="trace.csv", direction="uplink", **keys):
    (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    return read_trace(TraceFile(path=tmp_path / name, **keys), direction)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,Mbits/sec\r\n0,bits/sec\r\n250,Kbits/sec\r\n",
        "1,5;Mbits/sec\n0;bits/sec\n250;Kbits/sec",
        "Bus 57, morning\n\nrate,unit\n1.5,MBITS/SEC\n0,BITS/SEC\n\n250,KBITS/SEC\n",
        "1.5 Mbps\n0 bps\n250kb/s\n",
        "187.5 kB/s\n0 Bytes/sec\n31250 Bps\n",
        "uplink_mbps\n1.5\n0\n.25\n",
        "TIME_S;UPLINK_KBPS\n0;1 500,0\n1;0\n2;250,000\n",
        "Time (s)\tThroughput (kbit/s)\n10\t1500\n11\t0\n12.1\t250\n",
        "time,downlink_bps,uplink_bps\n12:00:01,9,1.5e6\n12:00:02,9,0\n12:00:03,9,250000\n",
        "time_ms,rate,unit\n0,1.5,Mbps\n1000,0,Mbps\n2000,0.25,Mbps\n",
    ],
)
def test_every_spelling_gives_the_same_rates(tmp_path, text):
    assert read(tmp_path, text).bps.tolist() == [1.5e6, 0, 250e3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("1.5\n2\n", 'line 1: .*no known unit; write uplink_trace = { path = ".*", column = 0, unit = "Mbit/s" }'),
        ("rate\n1.5\n", "line 2: .*known unit"),
        ("1,Mbps\n2\n", "line 2: .*known unit"),
        ("#DIV/0!,Mbps\n1,Mbps\n", "line 1: column 0: '#DIV/0!' is not a number"),
        ("1,Mbps\n-2,Mbps\n", "line 2: .*negative"),
        ("0,Mbps\n0,bps\n", "every rate is zero"),
        ("0,57,Mbps\n", "line 1: more than one number"),
        ("mbps\n0,57\n", "line 2: 2 cells, but the header has 1"),
        ("1,MBPS\n", "bits or bytes"),
        ("1e308,Gbps\n", "line 1: .*too large"),
        ("a_mbps,b_mbps\n1,2\n", "several columns"),
        ("time,mbps\n0,1\n5,1\n", 'step by about 5, in no stated unit.*time_unit = "s"'),
        ("time,mbps\n45413.25,1\n45413.3,1\n", "in no stated unit"),
        ("Zeit,mbps\n0,1\n60,1\n", "step by about 60, in no stated unit"),
        ("time,mbps\n08:00,1\n08:05,1\n", "minutes or in seconds"),
        ("time_s,mbps\n0,1\n5,1\n4,1\n", "line 4: time_s: the time goes back"),
        ("time_s,mbps\n0,1\n,1\n4,1\n", "line 3: time_s: no time"),
        ("date,mbps\n01/02/2024 23:00,1\n02/02/2024 01:00,1\n", "line 3: .*day or its month first"),
        ("time_s,downlink_mbps\n0,1\n", 'downlink_mbps is not the uplink.*column = "downlink_mbps"'),
        ("time_s,downlink_mbps,uplink\n0,50,5\n", 'column = "uplink", unit = '),
        ("0 5 6\n1 7 8\n", "several columns"),
        ('{"rates": [1]}', "not a report of iperf3"),
    ],
)
def test_a_doubtful_trace_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=f"trace.csv.*{message}"):
        read(tmp_path, text)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(limits.TABLE_BYTES + 1)
    with pytest.raises(InputError, match="past the limit of 64 MiB"):
        read_trace(tmp_path / "big.csv", "uplink")


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("time_s", [0, 60, 180]),
        ("Time (min)", [5, 6, 8]),
        ("elapsedMs", [0, 60_000, 180_000]),
        ("timestamp", [1_700_000_000 + s for s in (0, 60, 180)]),
        ("timestamp", [1_700_000_000_000 + 1000 * s for s in (0, 60, 180)]),
        ("when", ["2024.05.01_08.00.00", "2024.05.01_08.01.00", "2024.05.01_08.03.00"]),
        ("Timestamp", ["2024-03-31T01:59:00+01:00", "2024-03-31T03:00:00+02:00", "2024-03-31T01:02:00.000Z"]),
        ("date", ["01/05/2024 08:00", "01/05/2024 08:01", "01/05/2024 08:03"]),
        ("date", ["12.05.2024 23:59:00", "13.05.2024 00:00:00", "13.05.2024 00:02:00"]),
        ("date", ["5/1/2024 12:59:00 PM", "5/1/2024 1:00:00 PM", "5/1/2024 1:02:00 PM"]),
        ("time", ["23:59:00", "00:00:00", "00:02:00"]),
        ("time", [20240501085900, 20240501090000, 20240501090200]),
        ("date,time", ["2024-05-01,23:59:00", "2024-05-02,00:00:00", "2024-05-02,00:02:00"]),
    ],
)
def test_a_rate_holds_until_the_next_row_s_time(tmp_path, header, times):
    rows = [f"{time},{rate}" for time, rate in zip(times, (1, 2, 3), strict=True)]
    for order in (rows, rows[::-1]):
        rates = read(tmp_path, "\n".join([f"{header},uplink_mbps", *order]))
        assert (rates.bps.tolist(), rates.durations_s.tolist()) == ([1e6, 2e6, 3e6], [60, 120, 90])


DRIVE = """Timestamp,Speed,DL_bitrate,UL_bitrate,State
2024.05.01_08.00.00,0,9000,300,D
2024.05.01_08.00.00,0,9000,500,D
2024.05.01_08.00.01,3,7000,-,I
2024.05.01_08.00.04,5,8000,900,D
"""
IPERF = """Connecting to host localhost, port 5201
[ ID] Interval           Transfer     Bitrate         Retr  Cwnd
[  5]   0.00-1.00   sec   244 KBytes  2.00 Mbits/sec    0   30.0 KBytes
[  5]   1.00-1.50   sec  48.8 KBytes   800 Kbits/sec    0   40.0 KBytes
- - - - - - - - - - - - - - - - - - - - - - - - -
[  5]   0.00-1.50   sec   293 KBytes  1.60 Mbits/sec    1             sender
[  5]   0.00-1.54   sec   290 KBytes  1.55 Mbits/sec                  receiver
"""
STREAMS = IPERF.replace("[  5]", "[  7]   0.00-1.00   sec   1 KBytes  8 Kbits/sec\n[SUM]").replace("sender", "")
SUMS = [(0, 1, 5e6, True), (0, 1, 2e6, False), (1, 1.5, 8e5, False)]
REPORT = {
    "intervals": [{"sum": dict(zip(("start", "end", "bits_per_second", "omitted"), s, strict=True))} for s in SUMS]
}


@pytest.mark.parametrize(
    ("text", "keys", "bps", "durations_s"),
    [
        (DRIVE, {"unit": "kbit/s"}, [4e5, 9e5], [4, 2]),
        (DRIVE, {"unit": "kbit/s", "direction": "downlink"}, [9e6, 7e6, 8e6], [1, 3, 2]),
        (DRIVE, {"unit": "kB/s", "column": -2}, [3.2e6, 7.2e6], [4, 2]),
        ("0.0\t3\n0.5\t2\n0.75\t1\n", {"unit": "Mbps"}, [3e6, 2e6, 1e6], [0.5, 0.25, 0.375]),
        ("# Time (s)  Rate (Mbps)\n 0   3\n 2   1\n", {}, [3e6, 1e6], [2, 2]),
        ("time,mbps\n0,3\n5,1\n", {"time_unit": "min"}, [3e6, 1e6], [300, 300]),
        ("mbps,n\n3,0\n1,5\n", {"time_column": "n", "time_unit": "s"}, [3e6, 1e6], [5, 5]),
        ("nan,Mbps\n1,Mbps\n,Mbps\n2,Mbps\n", {}, [1e6, 2e6], [2, 1]),
        (
            "1500000000000 7 9\n1500000000500 7 100\n1500000002500 7 50\n",
            {"column": 2, "unit": "bytes"},
            [1600, 200],
            [0.5, 2],
        ),
        ("time,down,up\nmin,Mbps,kbps\n0,9,3\n-,-,-\n1,9,1\n", {}, [3e3, 1e3], [60, 60]),
        ("t,mbps\n2024-05-01 08:00:00,\n2024-05-01 08:00:02,1\n2024-05-01 08:00:04,2\n", {}, [1e6, 2e6], [2, 2]),
        ("metres,mbps\n0,3\n15,1\n", {"time_column": "off"}, [3e6, 1e6], [1, 1]),
        (IPERF, {}, [2e6, 8e5], [1, 0.5]),
        (STREAMS, {}, [2e6, 8e5], [1, 0.5]),
        (json.dumps(REPORT, indent=1), {}, [2e6, 8e5], [1, 0.5]),
        ("Reverse mode, remote host is sending\n" + IPERF, {"direction": "downlink"}, [2e6, 8e5], [1, 0.5]),
        (IPERF, {"direction": "downlink", "column": "uplink"}, [2e6, 8e5], [1, 0.5]),
        ("6\n12\n12\n", {"name": "lte.up"}, [2e6, 4e6], [0.006, 0.006]),
        ("0\n6\n12\n", {"unit": "mahimahi"}, [2e6, 4e6], [0.006, 0.006]),
    ],
)
def test_logs_as_their_tools_write_them(tmp_path, text, keys, bps, durations_s):
    rates = read(tmp_path, text, **keys)
    assert (rates.bps.tolist(), rates.durations_s.tolist()) == (pytest.approx(bps), pytest.approx(durations_s))


@pytest.mark.parametrize(("text", "name"), [(IPERF, "iperf.txt"), ("6\n12\n", "lte.up")])
def test_a_log_of_the_other_direction_is_used_only_if_asked_for(tmp_path, text, name):
    with pytest.raises(InputError, match=r'measures the uplink.*downlink_trace = .*column = "uplink"'):
        read(tmp_path, text, name, "downlink")


@pytest.mark.parametrize("seed", range(10))
def test_uneven_steps_are_integrated_like_the_same_rates_by_the_millisecond(seed):
    rng = np.random.default_rng(seed)
    bps, durations_ms = np.append(rng.choice([0, 100, 5000], 6), 300.0), rng.integers(1, 2000, 7)
    by_ms, trace = np.tile(np.repeat(bps, durations_ms), 100), Trace(bps, durations_ms / 1000)
    at_ms, bits = rng.integers(3000, 20_000), rng.uniform(1, 9000)
    sent_ms = np.argmax(np.cumsum(by_ms[at_ms:]) / 1000 >= bits) + 1
    assert trace.sending_s(bits, at_ms / 1000) == pytest.approx(sent_ms / 1000, abs=1.1e-3)
    seconds = by_ms[: at_ms // 1000 * 1000].reshape(-1, 1000).mean(axis=1)
    assert trace.recent_bps(at_ms / 1000) == pytest.approx(max(1, np.median(seconds[-3:])))
    assert trace.mean_bps == pytest.approx(by_ms.mean())


def test_a_changed_trace_is_read_again_for_the_next_run(tmp_path):
    for mbps in (1, 2):
        (tmp_path / "t.csv").write_text(f"{mbps},Mbps\n")
        load_trace.cache_clear()
        assert load_trace(tmp_path / "t.csv", "uplink").first_bps == mbps * 1e6
