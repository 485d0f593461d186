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
    """Open a model file. Nothing in it is executed.

    Args:
        file: Its path, or its content. `model.save`, `ftml fit` and every run write such files.

    Returns:
        A model of a table, with the methods of `TableModel`, or a few-shot model of pictures.

    Raises:
        InputError: If the file is damaged, is from a later version, or needs a missing plug-in.

    Example:
        >>> import ftml
        >>> sales = {"shop": list("aabb"), "price": [1, 2, 1, 2], "sold": [9.2, 8.2, 4.2, 3.2]}
        >>> content = ftml.fit(sales, task="shop", target="sold").to_bytes()
        >>> ftml.load(content).predict({"shop": "b", "price": 2}).round()
        array([3.])
    """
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
