"""Opening any model file. Only a few-shot model needs torch."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ftml.models.file import naming_plugins, table_model
from ftml.runtime import tensorfile

if TYPE_CHECKING:
    from ftml.fewshot.model import FewshotModel
    from ftml.models.table import TableModel


def load(file: bytes | str | os.PathLike[str]) -> "TableModel | FewshotModel":
    """The model in a file, or in the file's content. Nothing in it is executed."""
    content = file if isinstance(file, bytes) else Path(file).read_bytes()
    header, arrays = tensorfile.unpack(content)
    if header.get("kind") != "fewshot":
        return table_model(header, arrays)
    from ftml.fewshot.model import FewshotModel

    with naming_plugins():
        if header.get("encoding"):
            from ftml.fewshot.table_model import NetworkModel

            return NetworkModel.of(header, arrays)
        return FewshotModel(header, arrays)
