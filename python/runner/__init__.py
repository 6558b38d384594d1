"""Run, evaluate and quantise models with LoRA adapters, with the results that the `runner` command gives."""

from ._native import __version__
from .conversion import convert
from .errors import (
    AdapterError,
    FileError,
    ForkError,
    HubError,
    InputError,
    InternalError,
    LimitError,
    ModelError,
    RunnerError,
    RunnerWarning,
    UsageError,
)
from .evaluation import Report, evaluate
from .model import Model, Stream
from .records import Record, Records
from .setups import Setup

__all__ = [
    "AdapterError",
    "FileError",
    "ForkError",
    "HubError",
    "InputError",
    "InternalError",
    "LimitError",
    "Model",
    "ModelError",
    "Record",
    "Records",
    "Report",
    "RunnerError",
    "RunnerWarning",
    "Setup",
    "Stream",
    "UsageError",
    "__version__",
    "convert",
    "evaluate",
]
