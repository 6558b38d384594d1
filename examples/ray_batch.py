"""Spread a batch over a Ray cluster, with one runner in each worker.

Usage: ray_batch.py in.jsonl out.jsonl WORKERS -- runner -m model.gguf -s 1 -t 4 ...
The command must work on every node. Ray runs a lost worker's rows again, and since a row's result depends on nothing
but the row and the seed, the output equals that of one `runner --batch`.
"""

import json
import subprocess
import sys
from pathlib import Path
from threading import Thread
from typing import Any

import ray

ROWS_PER_TASK = 32


class Runner:
    """Keeps one runner as a co-process, so that the model loads once."""

    def __init__(self, command: list[str]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([*command, "--batch", "-"], stdin=pipe, stdout=pipe)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        requests, answers = self.process.stdin, self.process.stdout
        assert requests and answers

        def send() -> None:
            requests.write("".join(f"{row}\n" for row in batch["row"]).encode())
            requests.flush()

        # Rows go in from a thread, because both pipes can fill.
        sender = Thread(target=send)
        sender.start()
        records = [answers.readline().decode() for _ in batch["row"]]
        sender.join()
        if not all(record.endswith("\n") for record in records):
            raise RuntimeError(f"runner ended with {self.process.wait()}")
        return {"line": batch["line"], "record": records}


def main() -> int:
    source, target, workers, _, *command = sys.argv[1:]
    lines = enumerate(Path(source).read_text(encoding="utf-8-sig").split("\n"), 1)
    # A worker sees only some rows, so each takes its line number along as its id.
    rows = [{"line": line, "row": json.dumps({"id": line} | json.loads(text))} for line, text in lines if text.strip()]
    data = ray.data.from_items(rows, override_num_blocks=len(rows) // ROWS_PER_TASK + 1)
    pool = ray.data.ActorPoolStrategy(size=int(workers))
    done = data.map_batches(Runner, fn_constructor_args=[command], batch_size=ROWS_PER_TASK, compute=pool)
    records = [row["record"] for row in sorted(done.take_all(), key=lambda row: row["line"])]
    with open(target, "x", encoding="utf-8") as out:
        out.writelines(records)
    return 3 if any(json.loads(record)["error"] for record in records) else 0


if __name__ == "__main__":
    sys.exit(main())
