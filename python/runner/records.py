"""What becomes of rows."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any


class Record(Mapping[str, Any]):
    """The record of one row, as `runner --json` prints it. Its fields are both keys and attributes."""

    id: Any
    text: str
    message: dict[str, Any] | None
    tokens: list[int]
    logprobs: list[float] | None
    top_logprobs: list[list[dict[str, Any]]] | None
    continuations: list[dict[str, Any]] | None
    labels: list[dict[str, Any]] | None
    entities: list[dict[str, Any]] | None
    embedding: list[float] | None
    finish_reason: str
    stop_string: str | None
    alternatives: list[dict[str, Any]]
    score: float | None
    prompt_tokens: list[int]
    prompt_logprobs: list[float | None] | None
    prompt_top_logprobs: list[list[dict[str, Any]]] | None
    seed: int | None
    settings: dict[str, Any]
    timings: dict[str, float]
    error: str | None
    meta: dict[str, Any]

    def __init__(self, line: bytes | str, row: Mapping[str, Any] | None = None, place: int = 0) -> None:
        self._line, self._row, self._place = line, row, place

    @cached_property
    def _fields(self) -> dict[str, Any]:
        return json.loads(self._line)

    def __getitem__(self, key: str) -> Any:
        return self._fields[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._fields:
            raise AttributeError(f"a record has no field {name!r}")
        return self._fields[name]

    def __repr__(self) -> str:
        shown = ("text", "score", "finish_reason", "error")
        return f"Record({', '.join(f'{key}={self[key]!r}' for key in shown if self[key] is not None)})"


class Records(list[Record]):
    """The records of some rows, in their order."""

    def __init__(self, records: Iterable[Record] = (), index: Any = None) -> None:
        super().__init__(records)
        self._index = index

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        if isinstance(key, slice):
            return Records(found, self._index)
        return found

    def to_columns(self) -> dict[str, list[Any]]:
        """The rows' own columns, and then each field that some record has filled, but for its settings and timings.

        A column that has a field's name gets `input_` before it.
        """
        fields = {
            field: [record[field] for record in self]
            for field in (self[0] if self else ("id", "text"))
            if field not in ("settings", "timings", "meta")
            and (field in ("id", "text") or any(record[field] not in (None, []) for record in self))
        }
        rows = [record.meta if record._row is None else record._row for record in self]
        own = dict.fromkeys(key for row in rows for key in row if key != "id")
        columns = {"id": fields.pop("id")}
        for key in own:
            name = key
            while name in Record.__annotations__ or (name != key and name in own):
                name = f"input_{name}"
            columns[name] = [_without_nan(row.get(key)) for row in rows]
        return columns | fields

    def to_pandas(self) -> Any:
        """Those columns as a pandas frame. If the rows came from one, it has their index."""
        import pandas

        index = None if self._index is None else self._index[[record._place for record in self]]
        frame = pandas.DataFrame(self.to_columns(), index=index)
        return frame.drop(columns=[name for name in frame.index.names if name in frame.columns])

    def to_polars(self) -> Any:
        """Those columns as a Polars frame."""
        import polars

        return polars.DataFrame(self.to_columns(), strict=False)


def _without_nan(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value
