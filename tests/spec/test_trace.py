"""Traces as loggers and spreadsheets write them."""

import csv
import gzip
import io
import random
import zipfile
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pytest
from arro3.core import Array, DataType, Table
from arro3.io import write_parquet

from verifier.core.trace import files
from verifier.core.trace.cells import Cells
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError, OutOfTimeError
from verifier.spec.load import load_spec
from verifier.spec.trace import Unreadable, read_trace

HEAD = "model: policy.onnx\ninputs:\n  vm_5: {range: [0, 2], unit: pu}\n  T: {range: [-9, 2000], unit: °C}\n"
POINTS = [[1.025, -3.5], [0.98, 1234.5], [1.0, 20.0]]


@pytest.fixture
def read(write_spec, tmp_path):
    def read(content, head=HEAD, **options):
        (tmp_path / "log.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(tmp_path / "log.csv", load_spec(write_spec(head=head)), **options)

    return read


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet(**columns):
    def array(cells):
        if isinstance(cells[0], datetime):
            return Array.from_numpy(np.array(cells, "datetime64[us]"))
        if isinstance(cells[0], list):
            return Array.from_numpy(np.array(cells))
        return Array(cells, DataType.string() if isinstance(cells[0], str) else DataType.float64())

    table = Table.from_pydict({title: array(cells) for title, cells in columns.items()})
    write_parquet(table, file := io.BytesIO(), compression="zstd(1)")
    return file.getvalue()


def minutes(*counts):
    return [datetime(2026, 3, 31, 23, 58) + timedelta(minutes=count) for count in counts]


def timed(form):
    return "Time;vm_5;T\n" + "".join(f"{stamp:{form}};1;2\n" for stamp in minutes(0, 1, 2, 722, 723))


LONG = "time,tag,value\n0,vm_5,1.025\n0,T,-3.5\n0,pump,on\n1,T,1234.5\n1,vm_5,0.98\n2,vm_5,1\n2,T,20\n"
CLEAN = "vm_5,T\n1.025,-3.5\n0.98,1234.5\n1,20\n"
GERMAN = "Zeit;T [°C];VM 5 (p.u.)\r\n1.3. 10:00;-3,5;1,025\r\n1.3. 10:01;1.234,5;0,98\r\n1.3. 10:02;20;1\r\n"
FORMS = {
    "clean": CLEAN,
    "no last line feed": CLEAN.strip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16, big end first": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "UTF-32, big end first": f"\ufeff{CLEAN}".encode("utf-32-be"),
    "a UTF-8 mark before a code page": b"\xef\xbb\xbf" + GERMAN.encode("cp1252"),
    "a byte that Windows-1252 lacks": GERMAN.replace("Zeit", "Zeit\x81").encode("latin-1"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "semicolons and decimal commas": GERMAN,
    "Windows code page": GERMAN.encode("cp1252"),
    "title and empty rows": "sep=;\nExport of T;;\n;;\n" + GERMAN.replace("\r\n1.3.", "\r\n;;\r\n1.3."),
    "quoted decimal commas": 'vm_5,T\n"1,025","-3,5"\n"0,98","1234,5"\n1,20\n',
    "thousands": 'vm_5,T\n1.025,-3.5\n0.98,"1,234.5"\n1,20\n',
    "padding and signs": "# vm_5 , t \n +1.025 , \N{MINUS SIGN}3.5\n9.8E-1 pu,1 234.5\n1.,20\n\n\n",
    "accounting": CLEAN.replace("-3.5", "(3.5)"),
    "unit row": CLEAN.replace("T\n", "T\npu,degC\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "summary rows": GERMAN + "Average;417;1,0\r\n",
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "Parquet": parquet(at=minutes(0, 1, 2), vm_5=[1.025, 0.98, 1], T=[[-3.5], [1234.5], [20.0]]),
    "workbook": workbook(Notes=[["T", 5]], Log=[["Log"], [], ["vm_5", "T"], [1.025, "-3,5"], *POINTS[1:]]),
    "long format": LONG,
    "long format, tag by tag": "\n".join(sorted(LONG.split(), key=lambda row: ("time" not in row, row[2]))),
    "long format in Parquet": parquet(
        ts=minutes(2, 1, 0, 0, 1, 2),
        name=["T"] * 3 + ["vm_5"] * 3,
        value=[20.0, 1234.5, -3.5, 1.025, 0.98, 1],
    ),
    "newest first": "time,vm_5,T\n10:02,1,20\n10:01,0.98,1234.5\n10:00,1.025,-3.5\n",
    "statistics": "Tag,vm_5,T\nEU Low,0,-9\n1,1.025,-3.5\n2,0.98,1234.5\n3,1,20\n\nStd Dev,1,1\n25%,1,1",
    "an inch mark": 'vm_5,T,note\n1.025,-3.5,2" pipe\n0.98,1234.5,\n1,20,3" pipe\n',
    "arrays of one number": "vm_5,T\n[1.025],tensor(-3.5)\nnp.float32(0.98),[1234.5]\n[1.],[ 20.]\n",
    "labels like statistics": "fan,vm_5,T\nhigh,1.025,-3.5\nhigh,0.98,1234.5\nhigh,1,20\nMean,1,1\n",
    "percentages in the first column": "load,vm_5,T\n25%,1.025,-3.5\n50%,0.98,1234.5\n75%,1,20\n",
    "a label like a limit": "fan,vm_5,T\nauto,1.025,-3.5\nhigh,0.98,1234.5\nauto,1,20\n",
    "a label in the last column": "vm_5,T,note\n1.025,-3.5,\n0.98,1234.5,\n1,20,\n1,417,Average\n",
    "a table that starts in column B": ",n,vm_5,T\n,1,1.025,-3.5\n,2,0.98,1234.5\n,3,1,20\n,Max,1,9\n",
    "an array over two lines": 'vm_5,T,info\n1.025,-3.5,"[1, 2, 3,\n 4]"\n0.98,1234.5,\n1,20,\n',
    "two lines in the first cell": 'note,vm_5,T\n"a\nb",1.025,-3.5\n,0.98,1234.5\n,1,20\n',
    "a title with a plant's unit": f"Unit 3, 5 min averages\n{CLEAN}",
    "WinCC's titles": LONG.replace("tag,value", "VarName,VarValue"),
    "all totals": "t,phase,vm_5,T\n0,total,1.025,-3.5\n1,total,0.98,1234.5\n2,total,1,20\n",
    "a setting above the header": "Interval,60,s\nn,vm_5,T\n0,1.025,-3.5\n1,0.98,1234.5\n2,1,20\n",
    "tags above the header": f"PLC1.ET101,PLC1.TT102\n{CLEAN}",
    "a note in the last row, on time": "t,vm_5,T,note\n0,1.025,-3.5,\n1,0.98,1234.5,\n2,1,20,stop\n",
    "text in Parquet": parquet(vm_5=["1,025", "0,98", "1"], T=[[-3.5], [1234.5], [20.0]]),
    "a very long cell": f"vm_5,T,info\n1.025,-3.5,\n0.98,1234.5,{'x' * 200_000}\n1,20,\n",
    "zero bytes after a power cut": CLEAN + "\0" * 200_000,
    "an end within a character": (CLEAN.replace(",T", ",T (°C)") + "Grü").encode()[:-1],
    "an empty column of times": "time,vm_5,T\n,1.025,-3.5\n,0.98,1234.5\n,1,20\n",
    "durations in a workbook": workbook(
        Log=[["time", "vm_5", "T"], *([timedelta(hours=23 + k), *row] for k, row in enumerate(POINTS))]
    ),
    "two units of one input": "vm_5 (kV),vm_5 (pu),T\n20,1.025,-3.5\n19,0.98,1234.5\n20,1,20\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_points(read, form):
    trace = read(FORMS[form])
    assert trace.points.tolist() == POINTS
    assert trace.follows.tolist() == [False, True, True]
    assert not trace.warnings


def test_lines_count_titles_empty_rows_and_cells_of_several_lines(read):
    trace = read('Log\n\nnote,vm_5,"T\n(°C)"\n"two\nlines, ""quoted""",1,2\n\nx,1,3\n')
    assert trace.lines.tolist() == [5, 8]
    assert trace.points.tolist() == [[1, 2], [1, 3]]


def test_gaps_and_unreadable_cells_are_counted_and_break_the_steps(read):
    rows = ["1,1", "1,2", ",3", "1,4", "Bad,NaN", "1,6", "1,7", ",", "1,9", "1,inf", "1", "1,0,5", "1,13"]
    trace = read("\n".join(["vm_5,T", *rows]))
    assert trace.points[:, 1].tolist() == [1, 2, 4, 6, 7, 9, 13]
    assert trace.follows.tolist() == [False, True, False, False, True, False, False]
    assert (trace.skipped_rows, trace.gaps, trace.unreadable) == (6, 4, 6)
    assert trace.unreadable_examples[:2] == (Unreadable(6, "vm_5", "Bad"), Unreadable(11, "T", "inf"))
    assert "skipped 6 of 13 rows" in trace.warnings[0]


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        ("Episode", "a a b b"),
        ("episode", "1  2 "),
        ("traj_id", "5 5 2 2"),
        ("step", "0 1 0 1"),
        ("step", "0 1 3 4"),
        ("t", "0 0.05 0 0.05"),
        ("time", "0:00:01 0:00:02 0:00:01 0:00:02"),
        ("episode_start", "1 0 1 0"),
        ("reset", "1 0 1 0"),
        ("dones", "[False] [True] [False] [True]"),
        ("TimeLimit.truncated", "tensor(False) tensor([1.]) np.False_ np.True_"),
        ("done", "0 1 0 1"),
        ("Zeitpunkt", "10:00 10:01 10:00 10:01"),
        ("truncated", "False True False True"),
    ],
)
def test_no_step_joins_two_episodes(read, title, cells):
    trace = read("\n".join([f"vm_5,T,{title}", *(f"1,2,{cell}" for cell in cells.split(" "))]))
    assert trace.follows.tolist() == [False, True, False, True]
    assert trace.episodes == 2 - (cells == "0 1 3 4")


@pytest.mark.parametrize("title", ["env_id", "episode"])
def test_interleaved_runs_are_followed_one_by_one(read, title):
    trace = read(f"{title},vm_5,T\n" + "".join(f"{k % 2},1,{k}\n" for k in range(6)))
    assert trace.points[:, 1].tolist() == [0, 2, 4, 1, 3, 5]
    assert trace.lines.tolist() == [2, 4, 6, 3, 5, 7]
    assert trace.follows.tolist() == [False, True, True] * 2


@pytest.mark.parametrize(
    "form",
    [
        "%F %T",
        "%FT%T.%fZ",
        "%d.%m.%Y %H:%M",
        "%m/%d/%y %I:%M:%S %p",
        "%d-%b-%Y %T",
        "%H:%M",
        "%Y%m%d%H%M%S",
        "%F %T CET",
        "%d.%m.%Y %T:000",
    ],
)
def test_no_step_spans_a_gap_in_time(read, form):
    assert read(timed(form)).follows.tolist() == [False, True, True, False, True]


def test_the_spec_can_give_the_form_of_a_whole_time_stamp(read):
    trace = read(timed("%F_%H-%M"), head=HEAD + "trace: {date_format: '%Y-%m-%d_%H-%M'}\n")
    assert trace.follows.tolist() == [False, True, True, False, True]


@pytest.mark.parametrize(("title", "setting"), [("k", ""), ("step", ""), ("mask", "done: mask")])
def test_a_counter_or_a_mask_beside_a_running_counter_ends_an_episode(read, title, setting):
    cells = [int(k < 9) if title == "mask" else k for k in range(10)] * 2
    log = f"global_step,{title},vm_5,T\n" + "".join(f"{k},{cell},1,2\n" for k, cell in enumerate(cells))
    assert np.flatnonzero(~read(log, head=f"{HEAD}trace: {{{setting}}}\n").follows).tolist() == [0, 10]


def test_near_gives_no_role_to_an_input_that_it_does_not_read(write_spec, tmp_path):
    (tmp_path / "log.csv").write_text("vm_5,valid\n1,1\n0.5,0\n")
    head = HEAD.replace("  T:", "  valid:") + "near: {trace: log.csv, within: {vm_5: 0.1}}\n"
    assert load_spec(write_spec(head=head)).domain.near.count == 2


def test_a_date_and_a_time_of_day_are_one_stamp(read):
    log = "Date,Time,vm_5,T\n2026-03-01,23:59,1,2\n2026-03-02,00:00,1,2\n2026-03-03,00:01,1,2\n"
    assert read(log).follows.tolist() == [False, True, False]


def test_pandas_elapsed_time_is_read(read):
    stamps = ["0 days 23:59:59", "1 days 00:00:00", "2 days 00:00:01"]
    assert read("time,vm_5,T\n" + "".join(f"{stamp},1,2\n" for stamp in stamps)).steps == 1


def test_offsets_bridge_a_change_of_the_clocks(read):
    stamps = ["01:00+02:00", "02:00+02:00", "02:00+01:00", "03:00+01:00"]
    assert read("time,vm_5,T\n" + "".join(f"2026-10-25T{stamp},1,2\n" for stamp in stamps)).steps == 3


def test_jitter_is_no_gap_and_the_spec_can_set_the_longest_step(read):
    log = "time,vm_5,T\n" + "".join(f"{time},1,2\n" for time in [0, 8, 20, 29, 45, 55, 62, 300])
    assert read(log).steps == 6
    assert read(log, head=HEAD + "trace: {max_gap: 12}\n").steps == 5


def test_a_repeated_header_starts_an_episode(read):
    trace = read("vm_5,T\npu,°C\n1,2\n1,3\n" * 3)
    assert (len(trace), trace.steps, trace.episodes, trace.warnings) == (6, 3, 3, ())


def test_an_unknown_label_in_place_of_an_index_is_no_observation(read):
    trace = read(",vm_5,T,done\nGrenze,2,99,\n0,1,2,0\n1,1,3,0\n2,1,4,0\nP95,1,9,0.2\n")
    assert (trace.points[:, 1].tolist(), trace.steps, trace.skipped_rows) == ([2, 3, 4], 2, 2)


def test_a_second_header_is_followed_and_a_short_row_is_skipped(read):
    trace = read("vm_5,T,q\n1,2,0\n3,0\n1,4,0\nT,vm_5\n5,1\n6,1\n")
    assert trace.points.tolist() == [[1, 2], [1, 4], [1, 5], [1, 6]]
    assert trace.follows.tolist() == [False, False, False, True]
    assert "line 3 has 'fewer cells than the header'" in trace.warnings[0]


@pytest.mark.parametrize(
    ("content", "setting"),
    [
        ("vm_5,T,Quality\n1,1,Good\n1,2,Bad\n1,3,Good\n", ""),
        ("vm_5,T,T.Quality,q_quality\n1,1,192,0\n1,2,0,0\n1,3,192,Bad\n", ""),
        ("vm_5,Status,T,Status,q,Status\n1,,1,,0,\n1,Uncertain,2,,0,\n1,,3,,0,Bad\n", ""),
        ("vm_5,T,valid\n1,1,1\n1,2,0\n1,3,1\n", ""),
        ("vm_5,T,code\n1,1,0\n1,2,4\n1,3,0\n", "quality: code, good: 0"),
        ("vm_5,T\n1,1\n1,-9999.0\n1,3\n", "missing: -9999"),
        ("vm_5;T\n1;1\n1;-999,9\n1;3\n", "missing: '-999,9'"),
        pytest.param(
            parquet(vm_5=[1] * 3, T=[1, float(np.float32(-999.9)), 3]), "missing: -999.9", id="float32"
        ),
        ("time,Quality,vm_5,Quality,T\n0,Good,1,Good,1\n1,Bad,0,Good,2\n2,Good,1,Good,3\n", ""),
        *(
            (f"vm_5,T\n1,1\n1,{cell}\n1,3\n", "")
            for cell in ["1_0", "infinity", "١٢", "10³", "1.5¹", "1.5(2)", "Bad(0)", "(3.5e-3)", "1\t200"]
        ),
        ("step,vm_5,T\n0,1,1\nP95,1,2\n2,1,3\n", ""),
        ("time,vm_5,T\n01-Mar-26 10:00,1,1\n01-Mar-26 10:01,Timeout,Shutdown\n01-Mar-26 10:02,1,3\n", ""),
        ("vm_5,T\n1,1\nTimeout,Shutdown\n1,3\n", "missing: Shutdown"),
        ("vm_5,T,q\n1,1,0,\n2,0,\n1,3,0,\n", ""),
        ("t,tag,value,quality\n0,T,1,OK\n0,vm_5,1,OK\n1,T,2,Bad\n1,vm_5,1,OK\n2,T,3,OK\n2,vm_5,1,OK\n", ""),
    ],
)
def test_rows_that_cannot_be_trusted_are_skipped_with_a_warning(read, content, setting):
    trace = read(content, head=f"{HEAD}trace: {{{setting}}}\n")
    assert (trace.points[:, 1].tolist(), trace.steps) == ([1, 3], 0)
    assert "skipped 1 of 3 rows" in trace.warnings[0]


def wave(title, cell, spoil=lambda k: False, restart=1200):
    """Writes 1,200 rows that move smoothly, but for those that are spoilt and where the run starts again."""
    readings = (0 if spoil(k) else 1 + (k % restart) / 2000 for k in range(1200))
    return f"vm_5,T,{title}\n" + "".join(f"{vm},{20 * vm:.4f},{cell(k)}\n" for k, vm in enumerate(readings))


@pytest.mark.parametrize("usual", ["", "PV", "0.5"])
@pytest.mark.parametrize("labels", [["Moyenne"], ["平均", "P95"]])
def test_a_footer_is_no_observation_whatever_its_label(read, usual, labels):
    log = wave("remark", lambda k: usual) + "".join(f"1.3,26,{label}\n" for label in labels)
    trace = read(log)
    assert (len(trace), trace.steps) == (1200, 1199)
    assert "`trace: {ignore: remark}`" in trace.warnings[1]
    assert len(read(log, head=HEAD + "trace: {ignore: remark}\n")) == 1200 + len(labels)


def test_a_label_that_comes_again_is_no_footer(read):
    assert not read(wave("outcome", lambda k: "goal" if k % 400 == 399 else "")).warnings


@pytest.mark.parametrize(("usual", "raised"), [("0", "1"), ("True", "False"), ("", "x"), ("G", "S")])
def test_a_flag_of_bad_readings_is_refused_until_the_spec_names_it(read, usual, raised):
    log = wave("zz", lambda k: raised if k % 100 == 50 else usual, spoil=lambda k: k % 100 == 50)
    with pytest.raises(BadInputError, match=":52: the column 'zz' flags this row") as caught:
        read(log, steps=False)
    trace = read(log, head=HEAD + caught.value.problem.split("`")[1] + "\n")
    assert (len(trace), trace.steps, trace.points.min()) == (1188, 1175, 1)


@pytest.mark.parametrize(("usual", "raised", "at"), [("0", "1", 299), ("1", "0", 299), ("no", "yes", 0)])
def test_a_flag_of_episodes_is_refused_until_the_spec_names_it(read, usual, raised, at):
    log = wave("d", lambda k: raised if k % 300 == at else usual, restart=300)
    assert len(read(log, steps=False)) == 1200
    with pytest.raises(BadInputError, match="the column 'd' flags this row") as caught:
        read(log)
    trace = read(log, head=HEAD + caught.value.problem.split("`")[3] + "\n")
    assert np.flatnonzero(~trace.follows).tolist() == [0, 300, 600, 900]


def test_a_flag_or_a_label_is_harmless_where_no_reading_jumps(read):
    trace = read(wave("alarm", lambda k: int(100 <= k < 130)))
    assert trace.steps == 1199
    assert "the column 'alarm' flags 30 of the rows" in trace.warnings[0]
    assert not read(wave("zz", lambda k: k // 300)).warnings
    with pytest.raises(BadInputError, match=r":302: the column 'zz' .*episode: zz"):
        read(wave("zz", lambda k: k // 300, restart=300))


@pytest.mark.parametrize(("title", "count"), [("", 30), ("index", 30), ("Zeile", 100)])
def test_rows_that_are_not_in_the_order_of_their_index_are_refused(read, title, count):
    log = f"{title},vm_5,T\n" + "".join(f"{k},1,{k}\n" for k in random.Random(0).sample(range(100), count))
    assert len(read(log, steps=False)) == count
    with pytest.raises(BadInputError, match="numbers the rows, but not in their order") as caught:
        read(log)
    assert read(log, head=HEAD + caught.value.problem.split("`")[1] + "\n").steps == count - 1


def test_outputs_at_other_times_change_no_row_in_long_format(read):
    trace = read(LONG + "0.5,q,7\n1,q,8\n", head=HEAD + "outputs: [p, q]\n", outputs=True)
    assert (trace.points.tolist(), trace.steps, trace.warnings) == (POINTS, 2, ())
    np.testing.assert_array_equal(trace.outputs[:, 1], [np.nan, 8, np.nan])


def test_reading_reports_its_progress_and_stops_after_the_deadline(read, monkeypatch):
    shares, log = [], "vm_5,T\n" + "1.0000,20.0000\n" * 9000
    read(log, budget=Budget.start(0, progress=lambda task, share: shares.append(share)))
    assert shares == sorted(shares)
    assert 0 < shares[len(shares) // 2] < shares[-1] == 1
    monkeypatch.setattr("verifier.spec.trace._GRACE_SECONDS", 0)
    with pytest.raises(OutOfTimeError, match="time ran out while reading"):
        read(log, budget=Budget.start(0))


def test_the_log_of_near_is_described_once(write_spec, tmp_path, caplog):
    (tmp_path / "log.csv").write_text(CLEAN)
    with caplog.at_level("INFO", "verifier"):
        spec = load_spec(write_spec(head=HEAD + "near: {trace: log.csv, within: {vm_5: 0.1}}\n"))
        read_trace(tmp_path / "log.csv", spec)
    assert caplog.text.count("read 3 rows") == 1


def test_the_spec_names_columns_and_roles(read):
    layout = "trace: {columns: {vm_5: 'BUS{}.PV', T: 10TI1}, environment: car, time: at, ignore: done}\n"
    trace = read("at,car,10TI1,bus5.pv,done\n0,a,1,1,x\n0,b,2,1,x\n1,a,3,1,x\n", head=HEAD + layout)
    assert (trace.points[:, 1].tolist(), trace.steps) == ([1, 3, 2], 1)
    assert trace.description.endswith(
        "read 3 rows from CSV with commas; header on line 1; time 'at'; environment 'car'; 2 environments"
    )
    with pytest.raises(BadInputError, match="no column is named 'car'"):
        read("at,10TI1,bus5.pv\n0,1,1\n", head=HEAD + layout)
    with pytest.raises(BadInputError, match="'vm5' is no input or output; did you mean 'vm_5'"):
        read(CLEAN, head=HEAD + "trace: {columns: {vm5: V}}\n")


def test_a_reading_is_held_for_as_long_as_the_spec_says(read):
    log = "time,tag,value\n0,vm_5,1\n1,T,1\n2,T,2\n3,T,3\n4,vm_5,0.5\n"
    trace = read(log, head=HEAD + "trace: {hold: 2}\n")
    assert trace.points.tolist() == [[1, 1], [1, 2], [0.5, 3]]
    assert (trace.lines.tolist(), trace.skipped_rows) == ([3, 4, 6], 2)


def test_no_reading_is_held_where_the_clocks_go_back(read):
    rows = [
        "02:10,vm_5,1",
        "02:11,T,1",
        "02:50,vm_5,1",
        "02:51,T,1",
        "02:12,vm_5,2",
        "02:13,T,2",
        "02:52,vm_5,2",
    ]
    log, head = "time,tag,value\n", HEAD + "trace: {hold: 100}\n"
    rows = [f"2026-10-25 {row}\n" for row in rows]
    with pytest.raises(BadInputError, match=":6: this reading of vm_5 is out of order"):
        read(log + "".join(rows), head=head)
    rows = [row.replace(",", "+02:00," if k < 4 else "+01:00,", 1) for k, row in enumerate(rows)]
    for each in (rows, rows[::-1]):
        assert read(log + "".join(each), head=head).points.tolist() == [[1, 1], [1, 1], [2, 2]]


def test_a_last_number_that_was_cut_short_is_skipped(read):
    log = "vm_5,T\n" + "1,123.25\n" * 60
    assert len(read(log[:-1])) == len(read(log[:-6] + "\n")) == 60
    assert "line 61 has '12, cut short' for T" in read(log[:-5]).warnings[0]


@pytest.mark.parametrize(("form", "value"), [("0.0%", 7), ('0.00"%"', 0.07), ("0.00", 0.07)])
def test_a_percentage_in_a_workbook_is_read_as_it_shows(read, form, value):
    book = openpyxl.load_workbook(io.BytesIO(workbook(Log=[["vm_5", "T"], [1, 0.07]])))
    book["Log"]["B2"].number_format = form
    book.save(file := io.BytesIO())
    assert read(file.getvalue(), head=HEAD.replace("°C", "'%'")).points.tolist() == [[1, value]]


def test_one_column_beside_an_index_without_a_title_is_split_off(read):
    trace = read("\tT\n0\t100\n1\t200\n", head=HEAD.replace("[0, 2]", "[1, 1]"))
    assert trace.points.tolist() == [[1, 100], [1, 200]]


@pytest.mark.parametrize("log", ["vm_5,t\n1,2\n", "time,tag,value\n0,vm_5,1\n0,t,2\n"])
def test_the_column_of_an_output_is_not_taken_for_an_input(read, log):
    head = HEAD + "outputs: [t, q]\n"
    with pytest.raises(BadInputError, match="'t' could be T or t"):
        read(log, head=head)
    assert read(log, head=head + "trace: {columns: {T: t}}\n").points.tolist() == [[1, 2]]


@pytest.mark.parametrize("title", ["-T", "T*", "T' (°C)"])
def test_a_title_with_a_sign_is_taken_only_if_the_spec_says_so(read, title):
    log = f"vm_5,{title}\n1,2\n"
    with pytest.raises(BadInputError, match="may be another quantity than T"):
        read(log)
    assert read(log, head=HEAD + f'trace: {{columns: {{T: "{title}"}}}}\n').points.tolist() == [[1, 2]]


def test_a_row_that_is_commented_out_is_skipped(read):
    trace = read("site,vm_5,T\nA,1,2\n#A,1,3\nA,1,4\nA,1,5\n")
    assert trace.points[:, 1].tolist() == [2, 4, 5]
    assert "commented out" in trace.warnings[0]
    assert len(read("site,vm_5,T\n#1,1,2\n#1,1,3\n#1,1,4\n")) == 3


def test_one_of_several_sheets_must_be_named(read):
    book = workbook(March=[["vm_5", "T"], [1, 3]], April=[["vm_5", "T"], [1, 4]])
    with pytest.raises(BadInputError, match="'March', 'April' all have the columns"):
        read(book)
    assert read(book, head=HEAD + "trace: {sheet: April}\n").points.tolist() == [[1, 4]]


def test_logged_outputs_are_read_on_request(read):
    head = HEAD + "outputs: [p, q]\n"
    assert read("vm_5,T,q\n1,2,3\n", head=head).outputs is None
    np.testing.assert_array_equal(read("vm_5,T,q\n1,2,3\n", head=head, outputs=True).outputs, [[np.nan, 3]])


def test_mere_points_need_no_order(read):
    assert len(read("step,vm_5,T\n" + "3,1,2\n1,1,2\n" * 3, steps=False)) == 6


def test_a_missing_reward_keeps_its_row(read):
    assert read(CLEAN).reward is None
    np.testing.assert_array_equal(read("vm_5,T,Reward\n1,2,0.5\n1,2,\n").reward, [0.5, np.nan])


def test_a_fixed_input_needs_no_column_and_an_empty_line_is_then_a_gap(read):
    trace = read("vm_5\n1.5\n\n0.5\n\n", head=HEAD.replace("[-9, 2000]", "[7, 7]"))
    assert trace.points.tolist() == [[1.5, 7], [0.5, 7]]
    assert (trace.steps, trace.gaps) == (0, 1)


def test_letter_case_tells_inputs_apart_where_it_must(read):
    head = HEAD.replace("vm_5", "t")
    assert read("T,t\n5,1\n", head=head).points.tolist() == [[1, 5]]
    with pytest.raises(BadInputError, match="could be t or T"):
        read("T,x\n5,1\n", head=head)


@pytest.mark.parametrize(("decimal", "value"), [(".", 1.025), (",", 1025)])
def test_the_decimal_mark_can_be_named(read, decimal, value):
    assert read("vm_5;T\n1.025;20\n", decimal=decimal).points.tolist() == [[value, 20]]


def test_other_columns_settle_the_decimal_mark(read):
    assert read("vm_5;T\n0,5;1.025\n").points.tolist() == [[0.5, 1025]]
    assert read("vm_5;T\n0.5;1.025\n").points.tolist() == [[0.5, 1.025]]
    assert read("vm_5,T\n1,1.025\n").points.tolist() == [[1, 1.025]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("vm_5;T\n1;20\n1;1.025\n", r":3: T = 1.025 is ambiguous.*1.025 or 1025.*--decimal"),
        ('vm_5,T\n1,"1,025"\n', r":2: T = 1,025 is ambiguous"),
        ("vm_5;T\n1;0,5\n1;0.5\n1;1,025\n", r":4: T = 1,025 is ambiguous"),
        ("vm_5,T\n1,1.025\n1,1.025.980\n", r":2: T = 1.025 is ambiguous"),
        ("vm_5;T\n0.5;1.025\n0.5;1,5\n", r":2: T = 1.025 is ambiguous"),
        ("time,tag,value (°C)\n0,vm_5,1\n0,T,20\n", "vm_5 is in °C here"),
        ("vm_5,T\n1,025,20,5\n", r":2: .*more cells.*decimal commas"),
        ("Log\nvm_6,T\n1,2\n", r":2: no column is named vm_5.*did you mean 'vm_6'"),
        ("vm_5,T,T\n1,2,3\n", r":1: columns 2 and 3 are both named T"),
        ("vm_5 (kV),T\n20,2\n", r":1: vm_5 is in kV here but in pu in the spec"),
        ("vm_5,T\n[pu],[K]\n1,290\n", r":2: T is in K here"),
        ("1,2\n3,4\n", "there is no header"),
        ("", "there is no header"),
        ("vm_5,T\n\n", "no rows below the header"),
        ("vm_5,T\n1,warm\n", "no row has a number for every input; line 2 has 'warm' for T"),
        ('vm_5,T,note\n1,2,\n1,2,"open\n1,2,\n', ":3: a quotation mark is not closed"),
        (b"\xd0\xcf\x11\xe0\0\0", "not a text file"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cannot read this trace"),
        (b"PAR1\0\0", "Parquet file cannot be read"),
        (b"PK\3\4\0", "no xlsx workbook"),
        ('vm_5,T,note\n1,2,"\n1,3,\n1,4,"\n1,5,\n', ":2: a quotation mark is not closed"),
        ("vm_5,T,note\n1,2\n1,3\n", r":2: .*fewer cells.*ignore: note"),
        ("Time,vm_5,T\ns,kV,°F\n0,20,70\n", ":2: vm_5 is in kV here"),
        ("Time,vm_5,T\nclock,volts,rankine\n0,20,70\n", ":2: vm_5 is in volts here"),
        ("Unit,pu,K\nTime,vm_5,T\n0,1,290\n", ":1: T is in K here"),
        ("Zeit,Volt,Grad\nTime,vm_5,T\n0,1,290\n", ":1: vm_5 is in Volt here.*delete this line"),
        ("Time,vm_5,T\nclock,Bus 5,Zone air\nx,вольт,градус\n0,1,290\n", ":3: vm_5 is in вольт here"),
        ("Tag,vm_5,T\nDescription,Bus 5,Zone\nEng Units,pu,K\n0,1,290\n", ":3: T is in K here"),
        ("# units: pu, degF\nvm_5,T\n1,70\n", ":1: this line names the unit degF"),
        ("vm_5,T,T unit\n1,20,°C\n1,290,K\n", ":3: T is in K here"),
        ("vm_5,T\n1,20\nvm_5,T (K)\n1,290\n", ":3: T is in K here"),
        ("vm_5,T\n1,20\nvm_5,P\n1,290\n", ":3: no column is named T"),
        ("n,vm_5,T\n0,1,20\nk,flow,level\n0,1,290\n", ":3: this row looks like a header.*missing: level"),
        ("vm_5,T\n1,20\nvm_5,T\npu,K\n1,290\n", ":4: T is in K here"),
        ("# T in K, vm_5 (pu)\nvm_5,T,q\n1,290,0\n", ":1: T is in K here"),
        ("t,site,vm_5,T\n" + "".join(f"{t},{'AB'[t % 2]},1,2\n" for t in range(20)), "environment: site"),
        ("vm_5,T\n1,\n1,\n", "there is none for T"),
        ("vm_5,T,status\n1,2,0\n1,3,1\n", "'status' may give the readings' quality.*good: CODE"),
        ("vm_5,T,done\n1,2,0\n1,3,[False  True]\n", ":3: the column 'done' marks episodes"),
        ("vm_5,T,reset\n1,2,0\n1,3,1\n1,3,0\n", "first row or its last"),
        ("time,vm_5,T\nnoon,1,2\n", ":2: the column 'time' has 'noon'.*ignore: time"),
        ("time,vm_5,time,T\n0,1,5,2\n", "several columns 'time', and they differ"),
        ("time,vm_5,T\n01/02/2026 23:00,1,2\n02/02/2026 00:00,1,2\n", "could be %d/%m/%Y or %m/%d/%Y"),
        (
            "step,car,vm_5,T\n0,a,1,2\n0,b,1,2\n1,a,1,2\n1,b,1,2\n",
            ":3: the column 'step' does not advance.*environment",
        ),
        ("car,vm_5,T\n" + "a,1,2\nb,1,2\n" * 9, ":3: the column 'car' .*environment: car"),
        ("z,vm_5,T\n" + "".join(f"{k % 9},1,2\n" for k in range(18)), ":11: the column 'z' .*step: z"),
        ("vm_5,T,masks\n" + ("1,2,1\n" * 9 + "1,2,0\n") * 2, ":11: the column 'masks' .*done: masks"),
        ("vm_5,T,Q\n1,2,Good\n1,2,Bad\n", ":3: the column 'Q' .*quality: Q"),
        ("vm_5,T,status\n1,2,normal\n1,2,boost\n", "'status' may give the readings' quality"),
        ("vm_5,T,unit\n1,290,K\n", ":2: T is in K here"),
        ("Time,vm_5,T,q\ns,kV\n0,20,70,0\n", ":2: vm_5 is in kV here"),
        ("vm_5,T\n1,70\nUnits: pu and degF\n", ":3: this line names the unit degF"),
        ("a,vm_5,b,T\n10:00,1,11:00,2\n10:01,1,11:01,2\n", "'a', 'b' have different time stamps"),
        ("time,tag,value\n0,vm_5,1\n0,T,2\n1,VM_5,1\n", "'vm_5' and 'VM_5' may be one"),
        (
            "t,site,tag,value\n"
            + "".join(f"{t},{'AB'[t % 2]},{n},1\n" for t in range(6) for n in ("vm_5", "T")),
            "'site' differs among the readings of vm_5.*environment: site",
        ),
        ("lap_id,vm_5,T\n" + "7,1,2\n" * 5 + "3,1,2\n" * 5, ":7: the column 'lap_id' .*episode: lap_id"),
        ("tag,value,note\nvm_5,1,\nT,2,\n", "no time to join them by"),
        ("time,tag,value\n0,vm_5,1\n0,Tz,2\n", "no tag is named T.*did you mean 'Tz'"),
        ("time,tag,value\n0,vm_5,1\n0,T,2\n0,T,3\n", ":4: T has another reading for the same time on line 3"),
        ("time,tag,value\n0,vm_5,1\n1,T,2\n", ":2: most time stamps lack a reading.*hold"),
        ("time,tag,value,unit\n0,vm_5,1,pu\n0,T,290,K\n", ":3: T is in K here"),
    ],
)
def test_bad_files_are_refused_with_the_cause(read, content, message):
    with pytest.raises(BadInputError, match=message) as caught:
        read(content)
    assert caught.value.file.name == "log.csv"


def test_the_logs_of_the_corpus_give_their_steps(corpus):
    folder = corpus / "traces"
    spec = load_spec(folder / "spec.yaml")
    for name, steps in [*csv.reader((folder / "expected.csv").read_text().split())][1:]:
        if steps == "refuse":
            with pytest.raises(BadInputError, match="here but in m in the spec"):
                read_trace(folder / name, spec)
        else:
            assert read_trace(folder / name, spec).steps == int(steps), name


def test_a_missing_file_is_refused(write_spec, tmp_path):
    with pytest.raises(BadInputError, match="cannot read this trace"):
        read_trace(tmp_path / "none.csv", load_spec(write_spec()))


@pytest.mark.parametrize("form", ["plain", "gzip", "Parquet", "workbook"])
def test_the_size_limit_is_on_the_unpacked_table(read, monkeypatch, form):
    text, packed = b"vm_5,T\n" + b"1,2\n" * 9000, io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", text)
    table = parquet(vm_5=[1] * 9000, T=[2] * 9000)
    content = {"plain": text, "gzip": gzip.compress(text), "Parquet": table, "workbook": packed.getvalue()}
    monkeypatch.setattr(files, "MAX_BYTES", 10_000)
    assert form == "plain" or len(content[form]) < 10_000
    with pytest.raises(BadInputError, match="at most"):
        read(content[form])


def test_a_parquet_file_on_which_the_library_aborts_is_refused(read, monkeypatch):
    monkeypatch.setattr("verifier.core.trace.parquet._MEASURE", "import os; os._exit(134)")
    with pytest.raises(BadInputError, match="it is damaged"):
        read(FORMS["Parquet"])


def test_a_column_of_cells_agrees_with_a_list():
    generator = np.random.default_rng(0)
    texts = generator.choice(["", " 1", "1", "a\nb", "é"], 1700).tolist()
    cells, flags = (
        Cells.of(texts),
        generator.random(1700) < np.repeat([0, 0.5, 1, 0.01], [500, 500, 500, 200]),
    )
    assert [*cells.filtered(flags)] == [text for text, flag in zip(texts, flags, strict=True) if flag]
    assert [*cells.overwritten(flags, "x")] == np.where(flags, "x", texts).tolist()
    assert [*cells.at([1699, 0, 499, 500])] == [texts[k].strip() for k in (1699, 0, 499, 500)]
    assert [cells.coded[1][code] for code in cells.coded[0]] == [*map(str.strip, texts)]
    assert len([*Cells.of(["a\x1fb", "c"])]) == 2


def test_damaged_files_give_points_or_a_message(write_spec, tmp_path):
    generator, spec, outcomes = random.Random(0), load_spec(write_spec(head=HEAD)), set()
    for _ in range(60):
        content = bytearray(generator.choice([CLEAN, GERMAN, LONG, FORMS["quoted decimal commas"]]).encode())
        for _ in range(generator.randint(1, 4)):
            at = generator.randrange(len(content))
            content[at : at + generator.randint(0, 2)] = generator.choices(b'",;\n\r\t\0\xff.e- 1', k=2)
        (tmp_path / "log.csv").write_bytes(content)
        try:
            trace = read_trace(tmp_path / "log.csv", spec)
        except BadInputError:
            outcomes.add("refused")
        else:
            outcomes.add("read")
            assert np.isfinite(trace.points).all()
            assert len({*trace.lines}) == len(trace)
    assert outcomes == {"read", "refused"}
