"""Converting, merging and quantising."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from . import _native, _rows
from ._display import Display
from ._json import dumps
from ._rows import AnyPath, Rows
from .errors import UsageError
from .setups import Adapters, Setup


def convert(
    source: AnyPath | None,
    output: AnyPath,
    /,
    *,
    lora: Adapters | None = None,
    outtype: str = "auto",
    calibration: Rows | str | None = None,
    calibration_tokens: int | None = None,
    template: str | None = None,
    expect: str | None = None,
    encoding: str | None = None,
    split: str | None = None,
    imatrix: AnyPath | None = None,
    base: AnyPath | None = None,
    threads: int | None = None,
    offline: bool = False,
    hf_token: str | None = None,
    **settings: Any,
) -> Path:
    """Does what `runner convert` does, and the keywords are its flags. It gives the path of the file.

    Without a `source`, it is the base that the adapter names. `calibration` is rows, a path, or "auto".
    """
    reading = dict(calibration_tokens=calibration_tokens, template=template, expect=expect, encoding=encoding)
    given = [key for key, value in (reading | dict(split=split) | settings).items() if value is not None]
    if calibration is None and given:
        raise UsageError(f"{given[0]} says how to read the rows of calibration, and needs it")
    setup = Setup(lora=lora, threads=threads, offline=offline, hf_token=hf_token)
    calibration, split = _rows.choose_split(calibration, split)
    with ExitStack() as stack:
        is_auto = isinstance(calibration, str) and calibration == "auto"
        path = None if calibration is None or is_auto else stack.enter_context(_rows.in_file(calibration))[0]
        request = {
            "source": source,
            "output": output,
            "outtype": outtype,
            "setup": setup._request(settings),
            "base": base,
            "calibration": None if calibration is None else _rows.describe(path, template, encoding, split),
            "calibration_tokens": calibration_tokens,
            "expect": expect,
            "imatrix": imatrix,
        }
        _native.convert(dumps(request), stack.enter_context(Display()))
    return Path(output)
