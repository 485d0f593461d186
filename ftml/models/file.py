"""Opening a model file. Each kind of model imports only what it needs to predict."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ftml import tensorfile
from ftml.components import Unknown
from ftml.errors import InputError

if TYPE_CHECKING:
    from ftml.fewshot.model import FewshotModel
    from ftml.models.table import TableModel


def load(file: bytes | str | os.PathLike[str]) -> "TableModel | FewshotModel":
    """The model in a file, or in the file's content. Nothing in it is executed."""
    content = file if isinstance(file, bytes) else Path(file).read_bytes()
    header, arrays = tensorfile.unpack(content)
    try:
        match header.get("kind"):
            case "regret":
                from ftml.models.linear import LinearModel

                return LinearModel.of(header, arrays)
            case "fewshot":
                from ftml.fewshot.model import FewshotModel

                return FewshotModel(header, arrays)
    except InputError as error:
        # A reader takes any name that it does not know for damage.
        unknown = error if isinstance(error, Unknown) else error.__cause__
        if not (isinstance(unknown, Unknown) and isinstance(unknown.name, str)):
            raise
        cause = f"this model needs the {unknown.role} {unknown.name!r:.80}, which is not installed"
        advice = unknown.failures or ["install its plug-in, or name its module in FTML_PLUGINS"]
        raise InputError("", "; ".join([cause, *advice])) from None
    raise InputError("", "this is not an ftml model file")
