"""Time what the Python module adds to a batch of the command. Usage: bench_python.py, with both installed."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas
import runner

MODEL = "sentence-transformers/all-MiniLM-L6-v2:Q8_0"
CALLS, ROWS, RUNS = 1000, 10_000, 3


def medians(**jobs: Callable[[], object]) -> dict[str, float]:
    """The jobs take turns."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(RUNS):
        for name, job in jobs.items():
            began = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def batch(path: Path, *flags: str) -> None:
    command = ["runner", "-hf", MODEL, "--batch", str(path), "--log-disable", *flags]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def main() -> None:
    model = runner.Model(MODEL)
    frame = pandas.DataFrame({"prompt": [str(number % 100) for number in range(ROWS)], "number": range(ROWS)})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.jsonl")
        frame.to_json(path, orient="records", lines=True)
        alone = medians(
            calls=lambda: [model.embed(text) for text in frame.prompt[:CALLS]],
            batch=lambda: batch(path, "-np", "1", "--limit", str(CALLS)),
            start=lambda: batch(path, "-np", "1", "--limit", "1"),
        )
        call, row = (1000 * seconds / CALLS for seconds in (alone["calls"], alone["batch"] - alone["start"]))
        print(f"a call takes {call:.2f} ms, and a row of a batch with -np 1 takes {row:.2f} ms")
        whole = medians(frame=lambda: model.embed(frame), path=lambda: model.embed(path), command=lambda: batch(path))
        print(f"{ROWS} rows take", ", ".join(f"{seconds:.2f} s by {name}" for name, seconds in whole.items()))


if __name__ == "__main__":
    main()
