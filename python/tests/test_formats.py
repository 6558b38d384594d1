"""Files that Python's libraries write are read alike, and those libraries read what runner writes."""

import datetime
import decimal
import gzip
import random
import subprocess
import zipfile

import datasets
import openpyxl
import pandas
import polars
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest
import runner
from conftest import MINILM, ROOT, command

TEAMS = ["billing", "shipping", "returns"]
BATCH = ["-hf", MINILM, "--dimensions", 2, "--batch"]
COLUMNS = {
    "prompt": ["=1+1", "Zoë\n_x0041_"],
    "code": ["007", "1e5"],
    "count": [3, None],
    "share": [0.1, 2.0],
    "flag": [True, False],
    "day": [datetime.date(2024, 2, 1), None],
    "moment": [datetime.datetime(2024, 2, 1, 3, 4, 5), datetime.datetime(2024, 2, 2)],
}


@pytest.fixture(scope="module")
def frame():
    return pandas.read_csv(ROOT / "examples/tickets-test.csv").query("team in @TEAMS").head(20).reset_index(drop=True)


def test_the_same_rows_give_the_same_scores_in_every_form(frame, head, tmp_path):
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_json(tmp_path / "a.jsonl.gz", orient="records", lines=True)
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_csv(tmp_path / "a.csv.gz", index=False)
    frame.astype({"team": "category"}).to_parquet(tmp_path / "a.parquet")
    frame.to_parquet(tmp_path / "gzip.parquet", compression="gzip", row_group_size=7)
    polars.from_pandas(frame).write_parquet(tmp_path / "zstd.parquet")
    polars.from_pandas(frame).write_ipc(tmp_path / "a.arrow")
    frame.to_feather(tmp_path / "a.feather")
    frame.to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    dataset = datasets.Dataset.from_pandas(frame).cast_column("team", datasets.ClassLabel(names=TEAMS))
    dataset.save_to_disk(tmp_path / "saved", num_shards=3)
    dataset.to_parquet(tmp_path / "classes.parquet")

    def scores(rows, labels=TEAMS, **more):
        how = dict(template="{{ body }}", expect="team", labels=labels)
        [setup] = runner.evaluate(rows, runner.Setup(lora=head), **how, **more).setups
        return [setup[key] for key in ("rows", "errors", "accuracy", "loss", "per_label")]

    expected = scores(frame)
    assert expected[:2] == [20, 0]
    for rows in [*tmp_path.iterdir(), polars.from_pandas(frame), dataset, frame.to_dict("records")]:
        assert scores(rows) == expected, rows
    # A ClassLabel names the outputs of a classifier that has only numbers.
    assert scores(dataset.shuffle(0).sort("body"), None)[2] == expected[2]
    datasets.DatasetDict(train=dataset.select([0]), test=dataset).save_to_disk(tmp_path / "splits")
    assert scores(tmp_path / "splits", split="test") == expected
    assert '["train", "test"]; name one with --split' in command(*BATCH, tmp_path / "splits", code=1)


def test_parquet_keeps_its_types(tmp_path):
    nested = {
        "tags": [["a"], []],
        "answers": [{"text": ["x"], "start": [1]}, None],
        "sent": [datetime.datetime(2024, 2, 1, 3, tzinfo=datetime.timezone.utc)] * 2,
        "big": [2**62, 1],
    }
    table = pyarrow.table(COLUMNS | nested)
    pyarrow.parquet.write_table(table, tmp_path / "in.parquet")
    command(*BATCH, tmp_path / "in.parquet", "-o", tmp_path / "out.parquet")
    written = pyarrow.parquet.read_table(tmp_path / "out.parquet")
    assert written.select(table.column_names).equals(table)
    records = command(*BATCH, tmp_path / "in.parquet")
    assert written["embedding"].to_pylist() == [record["embedding"] for record in records]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.parquet", "out.parquet"]


def test_rarer_types_are_read(tmp_path):
    columns = {
        "prompt": pyarrow.array(["a"], pyarrow.large_string()),
        "price": [decimal.Decimal("1.10")],
        "small": pyarrow.array([0.1], pyarrow.float32()),
        "missing": [float("nan")],
        "pairs": pyarrow.array([[("k", 1)]], pyarrow.map_(pyarrow.string(), pyarrow.int8())),
        "image": [b"\xff\xd8"],
        "at": [datetime.time(3, 4)],
    }
    pyarrow.feather.write_feather(pyarrow.table(columns), tmp_path / "in.feather")
    [record] = command(*BATCH, tmp_path / "in.feather")
    assert list(record["meta"].values()) == ["1.10", 0.1, None, {"k": 1}, None, "03:04:00"]


def test_arrows_padding_is_no_part_of_a_conversation(generator):
    def row(key):
        tool = {"type": "function", "function": {"name": "f", "parameters": {"properties": {key: {"type": "string"}}}}}
        return {"messages": [{"role": "user", "content": "Hi"}], "tools": [tool]}

    rows = [row("city"), row("zone")]
    how = dict(chat_template="{{ tools | tojson }}", max_tokens=1)
    given = [generator.chat(one, **how)[0].prompt_tokens for one in (rows, pyarrow.Table.from_pylist(rows))]
    assert given[0] == given[1]


def test_a_folder_of_parquet_files_has_the_splits_that_their_names_say(tmp_path):
    for name in ["test-00001-of-00002", "test-00000-of-00002", "test-hard", "part.10", "part.2"]:
        pyarrow.parquet.write_table(pyarrow.table({"prompt": ["a"], "from": [name]}), tmp_path / f"{name}.parquet")
    assert '["part", "test", "test-hard"]' in command(*BATCH, tmp_path, code=1)
    for split, names in dict(test=["test-00000-of-00002", "test-00001-of-00002"], part=["part.2", "part.10"]).items():
        assert [record["meta"]["from"] for record in command(*BATCH, tmp_path, "--split", split)] == names


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
    workbook.save(path)


def test_a_workbook_keeps_its_types_and_runs_no_text(tmp_path):
    columns = COLUMNS | {"prompt": ["=1+1", 42]}
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    save_workbook(tmp_path / "in.xlsx", notes=[["Read me"]], data=[["A title"], [], *rows])
    command(*BATCH, tmp_path / "in.xlsx", "-o", tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    written = {name: list(cells) for name, *cells in sheet.iter_cols(values_only=True)}
    assert {name: written[name] for name in columns} == columns | {"day": [datetime.datetime(2024, 2, 1), None]}
    assert sheet["A2"].data_type == "s" and written["finish_reason"] == ["stop", "stop"]


def test_an_ambiguous_workbook_or_a_cell_with_an_error_is_named(tmp_path):
    save_workbook(tmp_path / "in.xlsx", old=[["prompt"], ["#N/A"]], new=[["prompt"], ["a"]])
    assert '["old", "new"]; name one with --split' in command(*BATCH, tmp_path / "in.xlsx", code=1)
    assert len(command(*BATCH, tmp_path / "in.xlsx", "--split", "new")) == 1
    assert "line 2: its cell under" in command(*BATCH, tmp_path / "in.xlsx", "--split", "old", code=3)


def test_what_unpacks_past_the_limits_is_refused(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b" \n" * 2**20) * 999)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 2**26)
    pyarrow.parquet.write_table(pyarrow.table({"prompt": ["a" * 2**25]}), tmp_path / "a.parquet", compression="zstd")
    for path in tmp_path.iterdir():
        assert "limit" in command(*BATCH, path, code=1)


@pytest.mark.parametrize("write", ["to_parquet", "to_feather", "to_excel"])
def test_a_damaged_file_is_an_error_and_never_a_crash(frame, tmp_path, write):
    path = tmp_path / ("rows.xlsx" if write == "to_excel" else "rows")
    getattr(frame.rename(columns={"body": "prompt"}), write)(path)
    whole, draw = path.read_bytes(), random.Random(0)
    for trial in range(40):
        at = draw.randrange(8, len(whole))
        path.write_bytes(whole[:at] + (b"\xff\x7f" + whole[at + 2 :] if trial % 4 else b""))
        # The rows are read through before the model is looked for.
        done = subprocess.run(["runner", "-m", "absent", "--batch", path], capture_output=True, text=True)
        assert done.returncode == 1 and "bug" not in done.stderr, (at, done.stderr)
