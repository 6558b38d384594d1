"""The module gives the command's bits, and behaves in a program with threads, signals and forks."""

import itertools
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pandas
import polars
import pytest
import runner
from conftest import ADAPTER, MINILM, SMOL, command

BITS = ("text", "tokens", "logprobs", "prompt_tokens", "seed")
TEXTS = ["I was charged twice.", "Wo ist mein Paket? 📦", "=1+1"]
ENDLESS = dict(max_tokens=4000, ignore_eos=True)


def bits(record):
    return [record[key] for key in BITS]


def test_a_sampled_text_is_the_commands():
    [expected] = command("-hf", SMOL, "--lora", ADAPTER, *"-p Once -n 8 -s 5 --logprobs --json".split())
    model = runner.Model(SMOL, lora=ADAPTER, seed=5, max_tokens=8, logprobs=True, device="none")
    assert bits(model.generate("Once")) == bits(expected)
    assert [bits(one) for one in model.generate(["Twice", "Once"])][1] == bits(expected)
    stream = model.stream("Once")
    assert "".join(stream) == expected["text"] and bits(stream.record) == bits(expected)
    assert set(expected) == set(runner.Record.__annotations__)


def test_a_chat_and_a_score_are_the_commands(generator):
    [expected] = command("-hf", SMOL, *"-p Hi --chat --temp 0 -n 6 --json".split())
    messages = [{"role": "user", "content": "Hi"}]
    for given in ("Hi", messages):
        assert generator.chat(given, temp=0, max_tokens=6).message == expected["message"]
    assert generator.chat([messages], temp=0, max_tokens=6)[0].message == expected["message"]
    [expected] = command("-hf", SMOL, "-p", "Ice is", "--continuation", " hot", "--continuation", " cold", "--json")
    assert generator.score("Ice is", [" hot", " cold"]).continuations == expected["continuations"]
    assert generator.generate(["Ice is"], labels=[" hot", " cold"])[0].text == expected["text"]


def test_embeddings_and_labels_are_the_commands(embedder, head):
    [expected] = command("-hf", MINILM, "-p", TEXTS[1])
    matrix = embedder.embed(TEXTS)
    assert matrix.shape == (3, 384) and matrix.dtype == numpy.float32 and matrix.flags.writeable
    assert matrix[1].tobytes() == embedder.embed(TEXTS[1]).tobytes() == numpy.float32(expected).tobytes()
    assert embedder.embed(pandas.Series(TEXTS), dimensions=5).shape == (3, 5) and len(embedder.embed([])) == 0
    [expected] = command("--lora", head, "-p", TEXTS[0], "--json")
    assert embedder.classify(TEXTS, lora=head)[0].labels == expected["labels"]


def test_records_become_a_frame_with_the_rows_columns(embedder, head):
    rows = {"body": TEXTS, "text": [1.5, None, 3.0], "seed": ["a", "b", "c"]}
    for frame in (pandas.DataFrame(rows), polars.DataFrame(rows)):
        records = embedder.classify(frame, template="{{ body }}", lora=head, labels=["x", "y", "z"])
        table = records.to_pandas()
        assert list(table.columns[:5]) == ["id", "body", "input_text", "input_seed", "text"]
        assert list(table.body) == TEXTS and set(table.text) <= {"x", "y", "z"}
        assert records.to_polars()["input_text"].to_list() == rows["text"]


def test_a_frames_results_line_up_with_it(embedder, head):
    frame = pandas.DataFrame({"body": ["a", None, "c"], "count": [1, 2, None]}, index=[40, 10, 30])
    with pytest.warns(runner.RunnerWarning):
        records = embedder.classify(frame, template="{{ body }} {{ count or 0 }}", lora=head, errors="keep")
    table = records.to_pandas()
    assert (
        list(table.index) == [40, 10, 30]
        and table["count"][10] == 2
        and list(records[1:].to_pandas().index) == [10, 30]
    )
    assert records[0].labels == embedder.classify("a 1", lora=head).labels


def test_the_shape_of_the_input_is_not_mistaken(embedder):
    expected = embedder.embed(["a", "b"]).tolist()
    with_roles = [{"role": "admin", "content": text} for text in "ab"]
    for rows in ({"content": ["a", "b"]}, with_roles, pandas.DataFrame(index=pandas.Index(["a", "b"], name="content"))):
        assert embedder.embed(rows, template="{{ content }}").tolist() == expected
    assert embedder.embed(itertools.cycle("ab"), limit=2).tolist() == expected
    assert embedder.embed([("a", "b")]).tolist() == [embedder.embed("a", text_pair="b").tolist()]


def test_each_kind_of_error_has_its_exception(generator, embedder, tmp_path):
    for kind, cause, call in [
        (runner.UsageError, "max_tokns", lambda: generator.generate("a", max_tokns=1)),
        (runner.UsageError, "colour", lambda: generator.generate("a", colour=1)),
        (runner.UsageError, "temp", lambda: generator.stream("a", temp="hot")),
        (runner.UsageError, "truncate", lambda: generator.generate("a", truncate=True)),
        (runner.UsageError, "argument", lambda: generator.score("a", ["b", "c"], labels="b")),
        (runner.InputError, "line 2", lambda: generator.generate(["a", {"body": "b"}], max_tokens=1)),
        (runner.LimitError, "truncate", lambda: embedder.embed("a " * 999)),
        (runner.ModelError, "absent.gguf", lambda: runner.Model(tmp_path / "absent.gguf")),
        (runner.HubError, "cache", lambda: runner.Model("absent/absent", offline=True)),
        (runner.AdapterError, "rslora", lambda: embedder.embed("a", lora=ADAPTER)),
        (runner.FileError, "absent.csv", lambda: embedder.embed(tmp_path / "absent.csv")),
        (runner.RunnerError, "an embedder", lambda: embedder.generate("a")),
        (runner.RunnerError, "a text generator", lambda: generator.classify("a")),
    ]:
        with pytest.raises(kind, match=cause):
            call()
    with pytest.warns(runner.RunnerWarning, match="line 2") as warned:
        kept = generator.generate(["a", {"body": "b"}], max_tokens=1, errors="keep")
    assert [one.error is None for one in kept] == [True, False] and warned[0].filename == __file__


def test_threads_share_a_model_and_keep_their_bits(generator):
    def run(seed):
        return bits(generator.generate("Once", seed=seed, max_tokens=6, logprobs=True))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(4))) == [run(seed) for seed in range(4)]


@pytest.mark.parametrize(
    "call", [runner.Model.generate, lambda *given, **keys: list(runner.Model.stream(*given, **keys))]
)
def test_ctrl_c_stops_a_call_that_has_let_other_threads_run(generator, call):
    # A shell's background jobs begin with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer needs the GIL.
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        call(generator, "Once", **ENDLESS)
    assert len(generator.generate("Once", max_tokens=2, ignore_eos=True).tokens) == 2


def test_a_terminal_sees_a_bar(generator, monkeypatch, capsys):
    monkeypatch.setattr("runner._display.PATIENCE_SECONDS", 0)
    generator.generate(["a", "b", "c"], max_tokens=4)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    generator.generate(["a", "b", "c"], max_tokens=4)
    assert "/3 " in capsys.readouterr().err


def in_fork(work):
    def report():
        try:
            results.put(work())
        except runner.RunnerError as error:
            results.put(type(error))

    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=report, daemon=True)
    child.start()
    result = results.get(timeout=120)
    child.join(120)
    assert child.exitcode == 0
    return result


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_works_or_raises(generator, embedder):
    def embed():
        return embedder.embed("a").tobytes()

    expected = embed()
    stream = generator.stream("Once", **ENDLESS)
    assert in_fork(embed) is runner.ForkError and in_fork(lambda: next(stream)) is runner.ForkError
    stream.close()
    assert in_fork(embed) == expected
    assert pickle.loads(pickle.dumps(embedder)).embed("a").tobytes() == expected
