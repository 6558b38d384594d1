"""How often each set-up is right on some rows."""

import html
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from . import _native, _rows
from ._display import Display
from ._json import dumps
from ._rows import AnyPath, Rows
from .errors import UsageError
from .setups import Setup


@dataclass(frozen=True, repr=False)
class Report:
    """What `evaluate` has found. It prints as a table, and shows as a page in a notebook."""

    #: Each set-up's figures, and each comparison, as `runner eval --json` prints them.
    setups: list[dict[str, Any]]
    comparisons: list[dict[str, Any]]
    #: A line for each bound or margin that was missed, and for each set-up with rows that failed.
    shortfalls: list[str]
    table: str
    html: str

    def to_pandas(self) -> Any:
        """A frame with a row for each set-up, and a column for each of its single figures."""
        import pandas

        rows = [{key: value for key, value in one.items() if isinstance(value, int | float)} for one in self.setups]
        return pandas.DataFrame(rows, index=[one["name"] for one in self.setups])

    def __repr__(self) -> str:
        return "\n".join([self.table, *self.shortfalls])

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook.
        style = "width: 100%; height: 40rem; border: 0; background: white"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def evaluate(
    rows: Rows | str,
    /,
    *setups: Setup | AnyPath,
    template: str | None = None,
    expect: str | None = None,
    labels: Sequence[str] | Literal["auto"] | None = None,
    corpus: AnyPath | None = None,
    group_by: str | None = None,
    limit: int | None = None,
    min: Mapping[str, float] | None = None,
    max: Mapping[str, float] | None = None,
    margin: Mapping[str, float] | None = None,
    output: AnyPath | None = None,
    overwrite: bool = False,
    report: AnyPath | None = None,
    encoding: str | None = None,
    split: str | None = None,
    **settings: Any,
) -> Report:
    """Does what `runner eval` does, and the keywords are its flags. The others are compared with the first set-up.

    Each set-up is a `Model`, a `Setup` or a model's path, and is loaded for this call. `settings` hold for all of them.
    """
    if labels is not None and len(labels) == 0:
        raise UsageError('labels must be "auto", or a list of labels')
    if not all(isinstance(one, Setup | str | os.PathLike) for one in setups):
        raise UsageError("give each set-up as an argument of its own: a Model, a Setup or a path")
    if not all(isinstance(one, Mapping | None) for one in (min, max, margin)):
        raise UsageError('min, max and margin are dicts, such as {"accuracy": 0.9}')
    is_auto = isinstance(labels, str) and labels == "auto"
    described = [one if isinstance(one, Setup) else Setup(one) for one in setups]
    options = dict(expect=expect, corpus=corpus, group_by=group_by, limit=limit, output=output, report=report)
    bounds = dict(min=min, max=max, margin=margin)
    given = dict(template=template, labels=labels, encoding=encoding, split=split) | options | bounds | settings
    keywords = [f"{key}={value!r}" for key, value in given.items() if value is not None]
    rows, split = _rows.choose_split(rows, split)
    with _rows.in_file(rows, None if is_auto else limit) as (path, name), Display() as display:
        request = {
            "rows": _rows.describe(path, template, encoding, split),
            "rows_name": name,
            "setups": [(one._request(settings), one._template or template) for one in described],
            "labels": [] if is_auto else _rows.as_texts(labels),
            "overwrite": overwrite,
            "call": f"runner.evaluate({', '.join(['rows' if name else repr(path), *map(repr, described), *keywords])})",
            **options,
            **{key: [f"{metric}={value}" for metric, value in (one or {}).items()] for key, one in bounds.items()},
        }
        figures, table, page, shortfalls = _native.evaluate(dumps(request), display)
    parsed = json.loads(figures)
    return Report(parsed["setups"], parsed["comparisons"], shortfalls, table, page)
