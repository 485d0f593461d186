"""Mini-Wiki: tasks of labelled sentences, each embedded as the unit sum of its GloVe vectors.

The archive has a file of `label<TAB>tokens` lines at bal/SPLIT/N/TASK for N rows per class, and
at bal/SPLIT/test/TASK for held-out rows. Every folder is stored, as rows of one table.
"""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.data import archives, limits
from ftml.errors import InputError

SPLITS = ("train", "dev", "test")
HELD_OUT = 0
"""The `rows_per_class` of held-out rows."""
TASK_FILE = re.compile(r"(?:^|/)bal/(train|dev|test)/([1-9]\d{0,5}|test)/(\d{1,9})(?:\.[^/]*)?$")
PAPER_VECTORS = ".50d"
MAX_SENTENCE_BYTES = 200_000_000


def read_miniwiki(files: Sequence[Path], notes: list[str]) -> pl.DataFrame:
    """The table of an archive and a GloVe file, which may come in either order."""
    corpora = [path for path in files if is_corpus(path)]
    if len(files) != 2 or len(corpora) != 1:
        cause = "Mini-Wiki needs two files: the archive that holds bal/train/, and GloVe vectors"
        raise InputError("file", cause)
    [corpus], [glove] = corpora, [path for path in files if path not in corpora]
    with archives.blaming(corpus):
        rows = _sentences(corpus)
    tokens = rows["text"].str.normalize("NFC").str.to_lowercase().str.extract_all(r"\S+")
    words = tokens.explode(empty_as_null=False)
    with archives.blaming(glove):
        vocabulary, vectors = _vectors(glove, set(words.unique()))
        limits.check_shape(rows.height, vectors.shape[1])
    codes = words.replace_strict(vocabulary, range(len(vocabulary)), default=-1).to_numpy()
    features = _unit_sums(codes, tokens.list.len().to_numpy(), vectors)
    tasks = {split: rows.filter(split=split)["task"].n_unique() for split in SPLITS}
    notes.append(f"Tasks: {', '.join(f'{count} {split}' for split, count in tasks.items())}.")
    notes.append(f"{np.mean(codes >= 0):.1%} of the tokens have a vector; the rest count as zero.")
    names = [f"f{index}" for index in range(vectors.shape[1])]
    return rows.drop("text").hstack(pl.DataFrame(features, schema=names, orient="row"))


def is_corpus(path: Path) -> bool:
    """Whether the file is an archive with Mini-Wiki's folders of tasks."""
    with archives.blaming(path):
        return archives.is_archive(path) and any(
            TASK_FILE.search(name) for name, _ in archives.entries(path)
        )


def _sentences(corpus: Path) -> pl.DataFrame:
    files, total = {}, 0
    for name, stream in archives.entries(corpus):
        if match := TASK_FILE.search(name):
            split, folder, number = match.groups()
            size = HELD_OUT if folder == "test" else int(folder)
            key = (SPLITS.index(split), int(number), size == HELD_OUT, size)
            if key in files:
                raise InputError("", f"has two files for the task of {name}")
            files[key] = name, archives.whole(stream)
            total += len(files[key][1])
            limits.check(total, MAX_SENTENCE_BYTES, "bytes of sentences")
    rows = [
        (f"{SPLITS[split]}/{number}", SPLITS[split], size, label, text)
        for (split, number, _, size), (name, content) in sorted(files.items())
        for label, text in _lines(name, content)
    ]
    if not rows:
        raise InputError("", "holds no sentences")
    return pl.DataFrame(rows, ["task", "split", "rows_per_class", "label", "text"], orient="row")


def _lines(name: str, content: bytes) -> Iterator[tuple[int, str]]:
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace")
    for number, line in enumerate(lines, 1):
        label, tab, text = line.partition("\t")
        if tab and label.isdecimal() and len(label) < 4:
            yield int(label), text
        elif line.strip():
            raise InputError("", f"line {number} of {name} is not a label, a tab and tokens")


def _vectors(glove: Path, words: set[str]) -> tuple[list[str], NDArray[np.float64]]:
    """From a text file, an archive's only one, or else its 50-dimensional one."""
    if not archives.is_archive(glove):
        with archives.decompressed(glove, limits.MAX_ARCHIVE_BYTES) as stream:
            return _parse_vectors(stream, words)
    names = [name for name, _ in archives.entries(glove) if name.endswith(".txt")]
    names = [name for name in names if PAPER_VECTORS in name] or names
    if len(names) != 1:
        raise InputError("", "must hold one .txt file of vectors, or one of 50 dimensions")
    with closing(archives.entries(glove)) as entries:
        return _parse_vectors(next(s for name, s in entries if name == names[0]), words)


def _parse_vectors(stream: IO[bytes], words: set[str]) -> tuple[list[str], NDArray[np.float64]]:
    found: dict[str, NDArray[np.float64]] = {}
    width = 0
    text = io.TextIOWrapper(stream, "utf-8-sig", "replace")
    for number, line in enumerate(iter(lambda: text.readline(limits.MAX_LINE_BYTES), ""), 1):
        word, _, rest = line.partition(" ")
        if word not in words or word in found:
            continue
        try:
            found[word] = vector = np.array(rest.split(), dtype=np.float64)
        except ValueError:
            vector = np.empty(0)
        width = width or len(vector)
        if not 0 < len(vector) == width or not (np.abs(vector) < 1e100).all():
            raise InputError("", f"line {number} is not a word and its vector, as in GloVe")
    if not found:
        raise InputError("", "has no vector for any word of the sentences")
    return list(found), np.stack(list(found.values()))


def _unit_sums(
    codes: NDArray[np.integer], lengths: NDArray[np.integer], vectors: NDArray[np.float64]
) -> NDArray[np.float64]:
    from scipy.sparse import csr_array

    ends = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    known = (codes >= 0).astype(np.float64)
    counts = csr_array((known, np.maximum(codes, 0), ends), shape=(len(lengths), len(vectors)))
    sums: NDArray[np.float64] = counts @ vectors
    norms = np.linalg.norm(sums, axis=1, keepdims=True)
    return sums / np.where(norms > 0, norms, 1)
