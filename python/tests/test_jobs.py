"""Evaluating and converting from Python."""

import json
import shutil
from types import SimpleNamespace

import pandas
import pytest
import runner
from conftest import MINILM, ROOT, command
from runner.training import EvaluateCheckpoints
from sklearn.metrics import accuracy_score, precision_recall_fscore_support

TEAMS = ["billing", "shipping", "returns"]
HOW = dict(template="{{ body }}", expect="team", labels=TEAMS)


@pytest.fixture(scope="module")
def tickets():
    return pandas.read_csv(ROOT / "examples/tickets-test.csv").query("team in @TEAMS").head(60)


def test_the_figures_are_scikit_learns(tickets, head, tmp_path):
    report = runner.evaluate(tickets, runner.Setup(lora=head), **HOW, group_by="channel", output=tmp_path / "o.parquet")
    kept, [setup] = pandas.read_parquet(tmp_path / "o.parquet"), report.setups
    names = [one["label"] for one in setup["per_label"]]
    expected = precision_recall_fscore_support(kept.team, kept.text, labels=names, zero_division=0)
    for key, values in zip(["precision", "recall", "f1", "rows"], expected, strict=True):
        assert [one[key] for one in setup["per_label"]] == pytest.approx(list(values), abs=1e-12)
    by_channel = {name: accuracy_score(rows.team, rows.text) for name, rows in kept.groupby("channel")}
    assert {one["group"]: one["accuracy"] for one in setup["groups"]} == pytest.approx(by_channel)
    assert kept.text.nunique() > 1 and report.to_pandas().accuracy.iloc[0] == accuracy_score(kept.team, kept.text)


def test_a_report_shows_itself_and_keeps_text_as_text(tickets, head):
    rows = tickets.head(9).assign(body=lambda frame: '"><script>' + frame.body)
    report = runner.evaluate(rows, runner.Model(lora=head), **HOW, min={"accuracy": 1})
    assert "accuracy" in repr(report) and "below 1" in report.shortfalls[0]
    assert "9 rows from Python" in report.html and "runner.evaluate(rows" in report.html
    assert "<script>" not in report.html and report._repr_html_().count("<") == 2


def test_a_calibrated_file_is_the_commands(tickets, head, tmp_path):
    tickets.to_csv(tmp_path / "rows.csv", index=False)
    flags = ["--outtype", "q8_0", "--calibration-tokens", 64, "--template", "{{ body }}", "--lora", head]
    command("convert", MINILM, "-o", tmp_path / "a.gguf", "--calibration", tmp_path / "rows.csv", *flags)
    keywords = dict(outtype="q8_0", calibration_tokens=64, template="{{ body }}", lora=head)
    written = runner.convert(MINILM, tmp_path / "b.gguf", calibration=tickets, **keywords)
    assert written.read_bytes() == (tmp_path / "a.gguf").read_bytes()
    with pytest.raises(runner.UsageError, match="needs it"):
        runner.convert(MINILM, written, chat=True)
    with pytest.raises(runner.InputError, match="make the prompt with a template"):
        runner.convert(MINILM, tmp_path / "c.gguf", outtype="q8_0", calibration=tickets)


def test_the_callback_logs_each_checkpoint_and_survives_a_bad_one(tickets, head, tmp_path):
    logged = []
    callback = EvaluateCheckpoints(SimpleNamespace(log=logged.append), tickets, limit=8, **HOW)
    shutil.copytree(head, tmp_path / "checkpoint-5")

    def save(step):
        state = SimpleNamespace(global_step=step, is_world_process_zero=True)
        callback.on_save(SimpleNamespace(output_dir=tmp_path), state, None)

    save(5)
    with pytest.warns(runner.RunnerWarning, match="checkpoint-6"):
        save(6)
    [figures] = json.loads(json.dumps(logged))
    assert figures["eval_runner_rows"] == 8
    assert figures["eval_runner_accuracy"] == callback.reports[5].setups[0]["accuracy"]
