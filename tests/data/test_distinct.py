import numpy as np
import polars as pl
import pytest

from ftml.data import distinct


@pytest.mark.parametrize("batch", [700, 10_000])
@pytest.mark.parametrize("kinds", [1, 50, 10**6])
@pytest.mark.parametrize("dtype", [pl.String, pl.Float64])
def test_cells_and_codes_are_those_of_a_dictionary(batch, kinds, dtype, monkeypatch):
    monkeypatch.setattr(distinct, "BATCH_ROWS", batch)
    column = pl.Series(np.random.default_rng(0).integers(kinds, size=3000)).cast(dtype)
    column[[5, 900]] = None
    index = {}
    expected = [index.setdefault(cell, len(index)) for cell in column]
    cells, codes = distinct.distinct(column)
    assert (cells.to_list(), codes.tolist()) == (list(index), expected)
