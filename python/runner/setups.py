"""A model with its adapters and settings, of which nothing has been opened yet."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ._rows import AnyPath

#: A path or a hub id, or a list of those and of `{"path": ..., "scale": ...}`.
Adapters: TypeAlias = AnyPath | Sequence[AnyPath | Mapping[str, Any]]


class Setup:
    """What `evaluate` runs. `lora` may be a Trainer's output folder, whose checkpoints are then each evaluated.

    `model` is a GGUF file, a folder or a hub id. Without it, it is the base that the adapter names. Its `template`
    takes the place of the evaluation's. Other keywords are settings, as the keys of a row.
    """

    def __init__(
        self,
        model: AnyPath | None = None,
        *,
        lora: Adapters | None = None,
        template: str | None = None,
        threads: int | None = None,
        parallel: int | None = None,
        precise: bool = False,
        device: str | None = None,
        offline: bool = False,
        hf_token: str | None = None,
        **settings: Any,
    ) -> None:
        self._model = None if model is None else os.fspath(model)
        self._template = template
        self._keys = {"lora": lora, **settings}
        self._loading = dict(
            threads=threads, parallel=parallel, precise=precise, device=device, offline=offline, hf_token=hf_token
        )

    def _request(self, *layers: Mapping[str, Any]) -> dict[str, Any]:
        return {"model": self._model, "layers": [self._keys, *layers], **self._loading}

    def __repr__(self) -> str:
        shown = (
            self._keys
            | {"template": self._template}
            | {key: self._loading[key] or None for key in ("precise", "device")}
        )
        keywords = [f"{key}={value!r}" for key, value in shown.items() if value is not None]
        return f"runner.{type(self).__name__}({', '.join([repr(self._model), *keywords])})"
