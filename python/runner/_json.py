"""Python's values as the JSON that the native part reads."""

import datetime
import json
import math
import os
from collections.abc import Mapping
from typing import Any

from .errors import UsageError


def dumps(value: Any, is_data: bool = False) -> str:
    """In data, a value that has no form in JSON becomes its text. Anywhere else it is an error."""
    try:
        return json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return json.dumps(_plain(value, is_data), allow_nan=False)


def _plain(value: Any, is_data: bool) -> Any:
    """Missing values become None, as in a frame's own `to_json`."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        # JSON has no infinity.
        return None if math.isnan(value) else str(value) if math.isinf(value) else value
    if isinstance(value, Mapping):
        return {str(key): _plain(item, is_data) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, is_data) for item in value]
    if type(value).__name__ in ("NAType", "NaTType") or (is_data and isinstance(value, bytes)):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist(), is_data)
    if not is_data:
        raise UsageError(f"an argument has a value of the type {type(value).__name__}, which has no form in JSON")
    return str(value)
