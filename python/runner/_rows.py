"""Rows as people hold them in Python, as the bytes of a file that the command reads too."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from ._json import dumps
from .errors import UsageError

AnyPath: TypeAlias = str | os.PathLike[str]
Messages: TypeAlias = list[dict[str, Any]]
#: Texts, conversations or dicts; a pandas or Polars frame; a `datasets.Dataset`; or the path of a file of rows.
Rows: TypeAlias = Iterable[Any] | os.PathLike[str]


def _is_from(value: object, package: str, name: str) -> bool:
    return any(kind.__module__.split(".")[0] == package and kind.__name__ == name for kind in type(value).__mro__)


def is_conversation(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(one, Mapping) and "role" in one for one in value)


def encode(rows: Any) -> tuple[bytes, int]:
    """Their bytes, and their number."""
    if _is_from(rows, "datasets", "Dataset"):
        return _as_arrow(rows), len(rows)
    if _is_from(rows, "pandas", "DataFrame"):
        if not rows.columns.is_unique:
            raise UsageError(f"two columns are called {rows.columns[rows.columns.duplicated()][0]!r}; rename one")
        rows = rows.to_dict("records")
    elif _is_from(rows, "polars", "DataFrame"):
        rows = rows.iter_rows(named=True)
    elif _is_from(rows, "pyarrow", "Table"):
        rows = rows.to_pylist()
    elif isinstance(rows, Mapping):
        raise UsageError(f"the rows are a mapping with the keys {list(rows)[:5]}; give one split, or a list of rows")
    elif not isinstance(rows, Iterable):
        raise UsageError(f"rows must be a list, a frame, a Dataset or a path, and not {type(rows).__name__}")
    lines = [dumps(_as_object(row)) for row in rows]
    return "\n".join(lines).encode(), len(lines)


def _as_object(row: object) -> object:
    if isinstance(row, Mapping):
        return row
    return {"messages" if isinstance(row, list) else "prompt": row}


def _as_arrow(dataset: Any) -> bytes:
    """Its schema has the names of each ClassLabel."""
    import pyarrow

    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, dataset.features.arrow_schema) as writer:
        for table in dataset.with_format("arrow").iter(1000):
            writer.write_table(table)
    return bytes(sink.getvalue())


@contextmanager
def in_file(rows: Rows | str) -> Iterator[tuple[str, str | None]]:
    """Gives a path that has `rows`, and what to call it if it is only a temporary one."""
    if isinstance(rows, str | os.PathLike):
        yield os.fspath(rows), None
        return
    # Only its owner can read this folder.
    with tempfile.TemporaryDirectory(prefix="runner-") as folder:
        path = Path(folder, "rows")
        contents, count = encode(rows)
        path.write_bytes(contents)
        yield str(path), f"{count} rows from Python"


def describe(path: AnyPath | None, template: str | None, encoding: str | None, split: str | None) -> dict[str, Any]:
    return {"path": path, "template": template, "encoding": encoding, "split": split}
