"""Where tasks come from: pictures, sinusoids or a table. Opening one needs no torch."""

from pathlib import Path

from ftml.errors import InputError
from ftml.fewshot.sources.interface import Data
from ftml.fewshot.sources.pictures import Pictures, stored_pictures
from ftml.fewshot.sources.sinusoids import Sinusoids
from ftml.specs.fewshot import FewshotSpec


def open_data(spec: FewshotSpec, dataset: Path | None) -> Data:
    """A second data set to test on lies beside the first, under its hash."""
    if spec.data.sinusoid:
        return Sinusoids(spec)
    if dataset is None:
        raise InputError("data.dataset", "this experiment needs its data set")
    if spec.data.kind == "table":
        from ftml.fewshot.sources.tabular import TabularData  # Only a table needs Polars.

        return TabularData(spec, dataset, spec.seeds[0])
    other = None
    if spec.evaluate.dataset is not None:
        if spec.evaluate.hash is None:
            raise InputError("evaluate.dataset", "names a data set that was not given")
        if spec.evaluate.hash == spec.data.hash:
            cause = "holds the same pictures as `data.dataset`; leave it out to test on those"
            raise InputError("evaluate.dataset", cause)
        if not spec.is_trial:
            other = stored_pictures(dataset.with_name(spec.evaluate.hash), "evaluate.dataset")
    return Pictures(spec, stored_pictures(dataset, "data.dataset"), other)
