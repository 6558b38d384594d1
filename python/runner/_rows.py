"""Rows as people hold them in Python, as the bytes of a file that the command reads too."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from ._json import dumps
from .errors import RunnerError, UsageError

AnyPath: TypeAlias = str | os.PathLike[str]
Messages: TypeAlias = list[dict[str, Any]]
#: Texts, pairs, conversations or dicts; a pandas or Polars frame; a `datasets.Dataset`; or the path of a file of rows.
Rows: TypeAlias = Iterable[Any] | os.PathLike[str]


@dataclass
class Encoded:
    contents: bytes = b""
    count: int | None = None
    #: The rows as they came, unless they are Arrow.
    objects: list[Mapping[str, Any]] | None = None
    #: That of a pandas frame or series.
    index: Any = None


def _is_from(value: object, package: str, *names: str) -> bool:
    return any(kind.__module__.split(".")[0] == package and kind.__name__ in names for kind in type(value).__mro__)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (_is_from(value, "numpy", "ndarray") and getattr(value, "ndim", 0) > 0)


def _is_conversation(value: Any) -> bool:
    def is_message(one: object) -> bool:
        return isinstance(one, Mapping) and "role" in one and ("content" in one or "tool_calls" in one)

    return _is_list(value) and len(value) > 0 and all(map(is_message, value))


def _is_columns(value: object) -> bool:
    """Whether it is a dict with a list for each column, such as a slice of a Dataset."""
    if not isinstance(value, Mapping) or not all(_is_list(one) and not _is_conversation(one) for one in value.values()):
        return False
    return len({len(one) for one in value.values()}) == 1


def is_one(rows: object, has_template: bool) -> bool:
    if isinstance(rows, Mapping):
        return not _is_columns(rows) and not _is_from(rows, "datasets", "DatasetDict", "IterableDatasetDict")
    return isinstance(rows, str) or (not has_template and _is_conversation(rows))


def choose_split(rows: Any, split: str | None) -> tuple[Any, str | None]:
    """Gives the rows, and the split that is left for a path."""
    if not _is_from(rows, "datasets", "DatasetDict", "IterableDatasetDict"):
        return rows, split
    if split not in rows:
        raise UsageError(f"the data set has the splits {list(rows)}; name one with split")
    return rows[split], None


def encode(rows: Any, limit: int | None = None) -> Encoded:
    if _is_from(rows, "datasets", "Dataset") and rows.format["type"] != "custom":
        # This schema has the names of each ClassLabel.
        return Encoded(_as_arrow(rows.with_format("arrow").iter(1000), rows.features.arrow_schema), len(rows))
    if _is_from(rows, "pyarrow", "Table", "RecordBatch"):
        return Encoded(_as_arrow([rows], rows.schema), len(rows))
    index = rows.index if _is_from(rows, "pandas", "DataFrame", "Series") else None
    is_endless = not isinstance(rows, Sized) and isinstance(limit, int) and limit > 0
    objects = [_as_object(row) for row in islice(_each_row(rows), limit if is_endless else None)]
    return Encoded("\n".join(dumps(row, is_data=True) for row in objects).encode(), len(objects), objects, index)


def _each_row(rows: Any) -> Iterable[Any]:
    if _is_from(rows, "pandas", "DataFrame"):
        return _rows_of_pandas(rows)
    if _is_from(rows, "polars", "DataFrame"):
        return rows.iter_rows(named=True)
    if _is_from(rows, "pyarrow", "Array", "ChunkedArray"):
        return rows.to_pylist()
    if _is_from(rows, "datasets", "IterableDataset"):
        names = {key: one.names for key, one in (rows.features or {}).items() if hasattr(one, "names")}
        return ({**row, **{key: dict(enumerate(names[key])).get(row[key]) for key in names}} for row in rows)
    if _is_columns(rows):
        return (dict(zip(rows, cells, strict=True)) for cells in zip(*rows.values(), strict=True))
    if isinstance(rows, Mapping) or not isinstance(rows, Iterable):
        raise UsageError(f"rows must be a list, a frame, a Dataset or a path, and not {type(rows).__name__}")
    return rows


def _rows_of_pandas(frame: Any) -> list[dict[str, Any]]:
    if not frame.columns.is_unique:
        raise UsageError(f"two columns are called {frame.columns[frame.columns.duplicated()][0]!r}; rename one")
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    # One missing value makes floats of a column of integers, and 1.0 is another text than 1.
    floats = frame.select_dtypes("floating").items()
    whole = [name for name, one in floats if one.hasnans and ((one % 1 == 0) & (one.abs() < 2**53) | one.isna()).all()]
    return frame.astype(dict.fromkeys(whole, "Int64")).to_dict("records")


def _as_object(row: Any) -> Mapping[str, Any]:
    if isinstance(row, Mapping):
        return row
    if _is_list(row) and len(row) == 2 and all(isinstance(text, str) for text in row):
        return {"prompt": row[0], "text_pair": row[1]}
    return {"messages" if _is_list(row) else "prompt": row}


def _as_arrow(tables: Iterable[Any], schema: Any) -> bytes:
    import pyarrow

    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, schema) as writer:
        for table in tables:
            writer.write(table)
    return bytes(sink.getvalue())


@contextmanager
def in_file(rows: Rows | str, limit: int | None = None) -> Iterator[tuple[str, str | None]]:
    """Gives a path that has `rows`, and what to call it if it is only a temporary one."""
    if isinstance(rows, str | os.PathLike):
        yield os.fspath(rows), None
        return
    # Only its owner can read this folder.
    with tempfile.TemporaryDirectory(prefix="runner-") as folder:
        path, encoded = Path(folder, "rows"), encode(rows, limit)
        path.write_bytes(encoded.contents)
        try:
            yield str(path), f"{encoded.count} rows from Python"
        except RunnerError as error:
            error.args = (str(error).replace(str(path), "the data"),)
            raise


def describe(path: AnyPath | None, template: str | None, encoding: str | None, split: str | None) -> dict[str, Any]:
    return {"path": path, "template": template, "encoding": encoding, "split": split}


def as_texts(labels: Any) -> Any:
    """Labels that are numbers, as the text that a row's answer has."""
    return (
        labels
        if labels is None or isinstance(labels, str)
        else [one if isinstance(one, str) else dumps(one) for one in labels]
    )
