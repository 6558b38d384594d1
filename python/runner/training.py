"""Evaluating during training. This module needs transformers."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from ._rows import AnyPath, Rows
from .errors import RunnerError, RunnerWarning
from .evaluation import Report, evaluate
from .setups import Setup


class EvaluateCheckpoints(TrainerCallback):
    """Evaluates each checkpoint as it is saved, and logs its figures to `trainer` as `eval_runner_accuracy` and so on.

    `keywords` are those of `runner.evaluate`. An adapter runs on `base`, or else on the model that it names. A failed
    evaluation is a warning, so that it never costs a training run.
    """

    def __init__(self, trainer: Any, rows: Rows | str, *, base: AnyPath | None = None, **keywords: Any) -> None:
        self._trainer, self._base, self._keywords = trainer, base, keywords
        self._rows = list(rows) if isinstance(rows, Iterator) else rows
        #: The report of each step that was saved.
        self.reports: dict[int, Report] = {}

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not state.is_world_process_zero:
            return
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
        setup = Setup(self._base, lora=folder) if (folder / "adapter_config.json").exists() else Setup(folder)
        try:
            report = self.reports[state.global_step] = evaluate(self._rows, setup, **self._keywords)
        except RunnerError as error:
            warnings.warn(f"{folder} was not evaluated: {error}", RunnerWarning, stacklevel=1)
            return
        figures = report.setups[0].items()
        self._trainer.log({f"eval_runner_{key}": value for key, value in figures if isinstance(value, int | float)})
