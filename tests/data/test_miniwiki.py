import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ftml.data.datasets import ReadOptions
from ftml.data.tasks.grouping import load_task_table
from ftml.data.uploads import ingest
from ftml.errors import InputError
from ftml.specs.regret import RegretData

GLOVE = 'red 3 0\nblue 0 4\n" 1 1\n'
CORPUS = {
    "top/bal/test/test/0.tsv": "1\tblue\n",
    "top/bal/test/1/0.tsv": "0\tred\n1\tblue\n",
    "top/bal/train/1/10": "0\tRED blue unknown\n1\tunknown\n",
    "top/bal/train/1/9.txt": '1\t"\r\n0\t\r\n\r\n',
    "top/bal/train/2/9.txt": "0\tblue\n0\tblue\n1\tred red blue blue\n1\tred\n",
    "top/README": "Not a task",
}


def load(path, **settings):
    return load_task_table(path, RegretData(dataset="d", scale="none", **settings), classify=True)


def test_each_size_is_its_own_folder_with_the_splits_kept(packed, saved, tmp_path):
    stored = tmp_path / "stored"
    info = ingest([packed(CORPUS, "c.tar.gz"), saved(GLOVE, "glove.txt")], stored)
    assert info.format == "miniwiki"
    small = load(stored, samples_per_task=2)
    assert small.names == ["train/9", "train/10", "test/0"]
    assert small.splits == ["train", "train", "test"]
    assert small.offsets.tolist() == [0, 2, 4, 7]
    assert small.held_out.tolist() == [False] * 6 + [True]
    assert small.targets.tolist() == [1, 0, 0, 1, 0, 1, 1]
    expected = [[0.5**0.5] * 2, [0, 0], [0.6, 0.8], [0, 0], [1, 0], [0, 1], [0, 1]]
    assert_allclose(small.features.to_numpy(), expected)
    assert_allclose(load(stored).features.to_numpy(), [[0, 1], [0, 1], [0.6, 0.8], [1, 0]])
    with pytest.raises(InputError, match=r"data\.samples_per_task: .* 2, 4 rows only"):
        load(stored, samples_per_task=3)


def test_order_and_packing_make_no_difference(packed, saved, tmp_path):
    sizes = {"glove.6B.100d.txt": "red 1 2 3\n", "glove.6B.50d.txt": GLOVE}
    uploads = [
        [packed(CORPUS, "c.tar.xz"), saved("\ufeff" + GLOVE.replace("\n", "\r\n"), "g.txt")],
        [packed(sizes, "glove.6B.zip"), packed(dict(reversed(CORPUS.items())), "c.zip")],
    ]
    options = ReadOptions(format="miniwiki")
    assert len({ingest(files, tmp_path / "stored", options).hash for files in uploads}) == 1


@pytest.mark.parametrize(
    ("extra", "glove", "cause"),
    [
        ({}, None, "needs two files"),
        ({}, "<html>\n", "no vector for any word"),
        ({}, "red 1 2\nblue 3\n", "line 2 is not a word and its vector"),
        ({"top/bal/dev/1/3.txt": "0\tred\nblue\n"}, GLOVE, "line 2 of top/bal/dev/1/3.txt"),
    ],
)
def test_refusals(extra, glove, cause, packed, saved, tmp_path):
    files = [packed(CORPUS | extra, "c.tar.gz"), *([saved(glove)] if glove else [])]
    with pytest.raises(InputError, match=cause):
        ingest(files, tmp_path / "stored")


def test_the_text_of_wiki4_gives_the_features_of_its_table(real_data, tmp_path):
    text_files = [real_data / "wiki4/wiki4.tar.xz", real_data / "glove/glove.6B.50d.10k.zip"]
    ingest(text_files, tmp_path / "text")
    ingest([real_data / "wiki4/wiki4.csv.gz"], tmp_path / "table")
    table = load(tmp_path / "table", task_column="task", target_column="label")
    labels = np.array(table.classes)[table.targets].reshape(300, 128)
    features = table.features.to_numpy().reshape(300, 128, 50)
    for size in (4, 128):
        text = load(tmp_path / "text", samples_per_task=size)
        assert text.splits == ["train"] * 200 + ["dev"] * 40 + ["test"] * 60
        assert text.held_out.sum() == 100 * 64
        mine = text.features.to_numpy()[~text.held_out].reshape(300, size, 50)
        assert_allclose(mine, features[:, :size], rtol=0, atol=5.01e-5)
        names = np.array(["Geography", "People", "Science", "History"])
        assert_array_equal(names[text.targets[~text.held_out]], labels[:, :size].ravel())
