"""Python's values as the JSON that the native part reads."""

import datetime
import decimal
import json
import math
import os
import uuid
from collections.abc import Mapping
from typing import Any

from .errors import UsageError


def dumps(value: Any) -> str:
    try:
        return json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return json.dumps(_plain(value), allow_nan=False)


def _plain(value: Any) -> Any:
    """Missing values become None, as in a frame's own `to_json`."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return _plain_float(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, decimal.Decimal | uuid.UUID | datetime.timedelta):
        return str(value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    raise UsageError(f"a value of the type {type(value).__name__} has no form in JSON; leave it out, or make it text")


def _plain_float(value: float) -> float | str | None:
    if math.isnan(value):
        return None
    # JSON has no infinity.
    return str(value) if math.isinf(value) else value
