"""The benchmark's table and chart, from results that are given."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

RUN = Path(__file__).resolve().parents[2] / "bench/run.py"
ROWS = [
    ("A & B", "first", 99, {"Peer": 1, "Other": 1}, None),
    ("A & B", "second", 10, {"Peer": 80, "Other": 20}, None),
    ("A & B", "first", 10, {"Peer": 20, "Other": 5}, 0.5),
    ("Alone", "third", 250, {}, 0.74),
]


def show(results, *flags):
    command = [sys.executable, RUN, "--show", "--results", results, *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_table_and_the_chart_have_each_case_s_latest_figures(tmp_path):
    results, chart = tmp_path / "results.jsonl", tmp_path / "chart.svg"
    keys = ("group", "case", "ours_ms", "peers_ms", "share")
    results.write_text("".join(json.dumps(dict(zip(keys, row, strict=True))) + "\n" for row in ROWS))

    assert show(results, "--chart", chart).stdout.splitlines()[-5:] == [
        "| **A & B** |  | Peer | **4.00x** |  | **1.00x** |  |",
        "| first | 10 | 20 | 2.00x | Other 5 | 0.50x | 50% |",
        "| second | 10 | 80 | 8.00x | Other 20 | 2.00x |  |",
        "| **Alone** |  |  |  |  |  |  |",
        "| third | 250 |  |  |  |  | 74% |",
    ]
    labels = [text.text for text in ElementTree.parse(chart).findall("{*}text")]
    assert labels[1:4] == ["A & B, against Peer", "4.00x", "0x"]


def test_showing_results_that_do_not_exist_is_an_error(tmp_path):
    result = show(tmp_path / "absent.jsonl")
    assert result.returncode == 2
    assert "--show needs --results" in result.stderr
    assert not list(tmp_path.iterdir())
