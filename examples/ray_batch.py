"""Spread a batch over a Ray cluster, as shards of one `runner --batch`.

Usage: ray_batch.py INPUT OUTPUT WORKERS -- runner -m model.gguf -s 1 -t 4 ...
The two files may have any form that runner takes, tables included. The command must work on every node. Ray runs a
lost worker's shard again, and since a row's result depends on nothing but the row and the seed, the output equals that
of one run.
"""

import csv
import io
import subprocess
import sys
import tempfile
from itertools import zip_longest
from pathlib import Path
from typing import Any

import ray

# Small shards lose less work with a worker, and a mapped model loads quickly.
SHARDS_PER_WORKER = 4
SOME_ROWS_FAILED = 3
DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}


@ray.remote(max_restarts=-1, max_task_retries=3)
class Worker:
    def run(self, command: list[str], rows: bytes, endings: list[str], shard: str) -> tuple[str, bool]:
        """One shard's output, and whether any of its rows failed."""
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, f"in{endings[0]}"), Path(folder, f"out{endings[1]}")
            source.write_bytes(rows)
            flags = ["--batch", str(source), "-o", str(target), "--shard", shard]
            ran = subprocess.run([*command, *flags], stderr=subprocess.PIPE, text=True)
            if ran.returncode not in (0, SOME_ROWS_FAILED):
                raise RuntimeError(f"runner ended with {ran.returncode}: {ran.stderr}")
            return target.read_bytes().decode(), ran.returncode == SOME_ROWS_FAILED


def interleaved(shards: list[list[Any]]) -> list[Any]:
    return [row for rows in zip_longest(*shards) for row in rows if row is not None]


def join(outputs: list[str], target: Path) -> None:
    delimiter = DELIMITERS.get(target.suffix.lower())
    with open(target, "x", encoding="utf-8", newline="") as out:
        if delimiter is None:
            out.writelines(interleaved([list(io.StringIO(output, newline="\n")) for output in outputs]))
            return
        csv.field_size_limit(sys.maxsize)
        tables = [list(csv.reader(io.StringIO(output, newline=""), delimiter=delimiter)) for output in outputs]
        header, rows = tables[0][0], interleaved([table[1:] for table in tables])
        csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])


def main() -> int:
    source, target, count, _, *command = sys.argv[1:]
    if Path(target).exists():
        sys.exit(f"{target} exists")
    rows, endings = ray.put(Path(source).read_bytes()), [Path(source).suffix, Path(target).suffix]
    shards = SHARDS_PER_WORKER * int(count)
    pool = ray.util.ActorPool([Worker.remote() for _ in range(int(count))])  # type: ignore[attr-defined]
    names = [f"{index}/{shards}" for index in range(1, shards + 1)]
    results = list(pool.map(lambda worker, shard: worker.run.remote(command, rows, endings, shard), names))
    join([output for output, _ in results], Path(target))
    return SOME_ROWS_FAILED if any(failed for _, failed in results) else 0


if __name__ == "__main__":
    sys.exit(main())
