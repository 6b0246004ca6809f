"""Bandwidth traces as people record them."""

import pytest

from sidelink_shared.config import limits
from sidelink_shared.data.traces import read_trace
from sidelink_shared.errors import InputError


def read(tmp_path, text):
    (tmp_path / "trace.csv").write_text(text, encoding="utf-8", newline="")
    return read_trace(tmp_path / "trace.csv")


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
    assert read(tmp_path, text).tolist() == [1.5e6, 0, 250e3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("1.5\n2\n", "line 1: '1.5' is not one rate with a known unit"),
        ("rate\n1.5\n", "line 2: .*known unit"),
        ("1,Mbps\n2\n", "line 2: .*known unit"),
        ("1,Mbps\n,Mbps\n", "line 2: the rate: no value"),
        ("nan,Mbps\n1,Mbps\n", "line 1: the rate: 'nan' is not a number"),
        ("#DIV/0!,Mbps\n1,Mbps\n", "line 1: the rate: '#DIV/0!' is not a number"),
        ("1,Mbps\n-2,Mbps\n", "line 2: .*negative"),
        ("0,Mbps\n0,bps\n", "every rate is zero"),
        ("0,57,Mbps\n", "line 1: more than one number"),
        ("mbps\n0,57\n", "line 2: more than one number"),
        ("1,MBPS\n", "bits or bytes"),
        ("1e308,Gbps\n", "line 1: .*too large"),
        ("a_mbps,b_mbps\n1,2\n", "several columns"),
        ("time_s,mbps\n0,1\n5,1\n", "line 3: time_s: 5 s after the last row"),
    ],
)
def test_a_doubtful_trace_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=f"trace.csv.*{message}"):
        read(tmp_path, text)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(limits.TABLE_BYTES + 1)
    with pytest.raises(InputError, match="past the limit of 64 MiB"):
        read_trace(tmp_path / "big.csv")
