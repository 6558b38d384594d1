"""A loaded model."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _native, _rows
from ._display import Display
from ._json import dumps
from ._rows import AnyPath, Messages, Rows
from .errors import InputError, UsageError
from .records import Record, Records
from .setups import Adapters, Setup

if TYPE_CHECKING:
    from numpy import float32
    from numpy.typing import NDArray

PROMPT_KEYS = {"prompt", "messages", "conversations", "conversation"}


class Stream(Iterator[str]):
    """The pieces of a text as they are generated. Closing or dropping it stops the work."""

    #: That of the row, once it has ended.
    record: Record | None = None

    def __init__(self, native: _native.Stream) -> None:
        self._native: _native.Stream | None = native

    def __next__(self) -> str:
        if self._native is None:
            raise StopIteration
        try:
            has_ended, text = self._native.next()
        except BaseException:
            self.close()
            raise
        if has_ended:
            self.record = Record(text)
            self.close()
            raise StopIteration
        return text

    def close(self) -> None:
        if self._native is not None:
            self._native.cancel()
        self._native = None


class Model(Setup):
    """A model that has been loaded, with the arguments of `Setup`. Several threads may call it at once.

    Its methods take one text and give one result, or take rows and give a result for each. A `str` is always a text,
    so give a file as a `pathlib.Path`. Their keywords are the keys of a row, and also:

    template: Jinja that makes the prompt from a row's columns.
    labels: What to choose the likeliest of instead of generating, or the names of a classifier's numbered labels.
    limit, encoding, split: As the command's flags.
    errors: With "keep", a row that fails has its `error` in its record, and raises nothing.
    """

    def __init__(self, model: AnyPath | None = None, *, lora: Adapters | None = None, **keywords: Any) -> None:
        if "template" in keywords:
            raise UsageError("give template to a call, or to a Setup")
        super().__init__(model, lora=lora, **keywords)
        self._loaded: tuple[int, _native.Engine] | None = None
        self._engine()

    def _engine(self) -> _native.Engine:
        """A forked or an unpickled copy loads the model again."""
        if self._loaded is None or self._loaded[0] != os.getpid():
            with Display() as display:
                self._loaded = os.getpid(), _native.Engine(dumps(self._request()), display)
        return self._loaded[1]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_loaded": None}

    def _with_seed(self, keys: dict[str, Any]) -> dict[str, Any]:
        """To a batch, the engine's seed is only the base of the rows' seeds."""
        return keys if keys.get("seed") is not None else keys | {"seed": self._keys.get("seed")}

    def _run(
        self,
        rows: Any,
        purpose: str,
        gives_vectors: bool = False,
        /,
        *,
        template: str | None = None,
        labels: Sequence[str] = (),
        limit: int | None = None,
        encoding: str | None = None,
        split: str | None = None,
        errors: Literal["raise", "keep"] = "raise",
        **keys: Any,
    ) -> tuple[list[bytes], _rows.Encoded, bool]:
        """Gives each row's result, the rows, and whether one was given alone."""
        if errors not in ("raise", "keep") or (gives_vectors and errors == "keep"):
            raise UsageError('errors must be "raise", or "keep" where there are records to keep them in')
        rows, split = _rows.choose_split(rows, split)
        is_one = _rows.is_one(rows, template is not None)
        if isinstance(rows, str) and template is not None:
            raise UsageError("a template needs rows with columns, and this is a text; give a dict, or a file as a Path")
        path = rows if isinstance(rows, os.PathLike) else None
        encoded = _rows.Encoded() if path else _rows.encode([rows] if is_one else rows, limit)
        if template is None and encoded.objects and PROMPT_KEYS.isdisjoint(encoded.objects[0]):
            raise UsageError(
                f"the rows have no prompt or messages; make one from {list(encoded.objects[0])} with template"
            )
        request = {
            "rows": _rows.describe(path, template, encoding, split),
            "keys": self._with_seed(keys) if purpose == "generate" else keys,
            "purpose": purpose,
            "labels": _rows.as_texts(labels),
            "limit": limit,
            "keeps_failures": errors == "keep",
            "gives_vectors": gives_vectors,
        }
        with Display(encoded.count) as display:
            return self._engine().run(dumps(request), encoded.contents, display), encoded, is_one

    def _records(self, rows: Any, purpose: str, keywords: dict[str, Any]) -> Any:
        lines, encoded, is_one = self._run(rows, purpose, **keywords)
        records = [
            Record(line, encoded.objects[place] if encoded.objects else None, place) for place, line in enumerate(lines)
        ]
        return records[0] if is_one else Records(records, encoded.index)

    @overload
    def generate(self, prompt: str | dict[str, Any], /, **keywords: Any) -> Record: ...
    @overload
    def generate(self, prompt: Rows, /, **keywords: Any) -> Records: ...
    def generate(self, prompt: Any, /, **keywords: Any) -> Record | Records:
        """Continues a text."""
        return self._records(prompt, "generate", keywords)

    @overload
    def chat(self, messages: str | Messages, /, **keywords: Any) -> Record: ...
    @overload
    def chat(self, messages: Rows, /, **keywords: Any) -> Records: ...
    def chat(self, messages: Any, /, **keywords: Any) -> Record | Records:
        """Answers a conversation, or a text as the user's message. The record's `message` is the assistant's."""
        return self._records(messages, "generate", {"chat": True, **keywords})

    @overload
    def score(self, prompt: str | Messages, continuations: Sequence[str], /, **keywords: Any) -> Record: ...
    @overload
    def score(self, prompt: Rows, continuations: Sequence[str], /, **keywords: Any) -> Records: ...
    def score(self, prompt: Any, continuations: Sequence[str], /, **keywords: Any) -> Record | Records:
        """Says how likely each continuation is, in the record's `continuations`. Its `text` is the likeliest."""
        if len(continuations) == 0:
            raise UsageError("there are no continuations to score")
        return self._records(prompt, "generate", {"continuations": continuations, **keywords})

    @overload
    def classify(self, text: str | dict[str, Any], /, **keywords: Any) -> Record: ...
    @overload
    def classify(self, text: Rows, /, **keywords: Any) -> Records: ...
    def classify(self, text: Any, /, **keywords: Any) -> Record | Records:
        """Runs a classifier, a reranker or a reward model. The record has `labels`, the best as `text`, and `score`."""
        return self._records(text, "classify", keywords)

    @overload
    def tag(self, text: str | dict[str, Any], /, **keywords: Any) -> Record: ...
    @overload
    def tag(self, text: Rows, /, **keywords: Any) -> Records: ...
    def tag(self, text: Any, /, **keywords: Any) -> Record | Records:
        """Runs a token classifier. The record has `entities`."""
        return self._records(text, "tag", keywords)

    def embed(self, texts: str | Rows, /, **keywords: Any) -> "NDArray[float32]":
        """Gives a vector for one text, and a matrix with a row for each of several."""
        import numpy

        vectors, _, is_one = self._run(texts, "embed", True, **keywords)
        sizes = {len(vector) for vector in vectors}
        if len(sizes) > 1:
            raise InputError("the rows' embeddings differ in length, so they make no matrix")
        values = numpy.frombuffer(bytearray().join(vectors), numpy.float32)
        return values if is_one else values.reshape(len(vectors), max(sizes, default=0) // values.itemsize)

    def stream(self, prompt: str | Messages, /, **keys: Any) -> Stream:
        """Generates for one text or one conversation, and gives the pieces as they come."""
        with Display() as display:
            return Stream(self._engine().stream(dumps(prompt), dumps(self._with_seed(keys)), display))
