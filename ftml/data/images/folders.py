"""Which class and split each picture belongs to, from its path or from Mini-ImageNet's lists."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ftml.data.images import mini_imagenet
from ftml.data.images.index import Layout, Split, in_fixed_shuffle
from ftml.errors import InputError

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
}
BASE_AND_NOVEL: dict[str, Split] = {"base": "train", "novel": "test"}
# Further pictures of the training classes, which Gidaris and Komodakis's layout holds back.
HELD_BACK = re.compile(r"(?i)train[\W_]+(?:phase[\W_]+)?(?:val|test)$")
_NUMBERED = re.compile(r"\D*\d{1,3}")
OMNIGLOT_PATH = re.compile(r"(?:^|/)([^/]+/character\d\d)/\d{4}_\d\d\.png$")
OMNIGLOT_SPLITS: dict[Split, int] = {"test": 423, "validation": 100}
OMNIGLOT_CHARACTERS = 1_623

Folder = tuple[str, ...]


class Label(NamedTuple):
    """The class of an image, and the split that the class belongs to."""

    name: str
    split: Split


@dataclass(frozen=True)
class Arrangement:
    """`labels` leaves out a picture that belongs to no class."""

    layout: Layout
    labels: dict[str, Label]


def is_split_list(path: str) -> bool:
    """Whether a file is named as the list of a split's images, as train.csv is."""
    stem, _, suffix = path.rpartition("/")[2].lower().rpartition(".")
    return suffix == "csv" and stem in SPLIT_NAMES


def arrange(paths: Sequence[str], lists: Mapping[str, bytes]) -> Arrangement:
    """`lists` holds the content of each file for which `is_split_list` is true."""
    if all(OMNIGLOT_PATH.search(path) for path in paths):
        return Arrangement("omniglot", _omniglot(paths))
    labels = _listed(paths, lists) or _folders(paths)
    splits: dict[str, Split] = {}
    for name, split in labels.values():
        if splits.setdefault(name, split) != split:
            raise InputError(
                "files",
                f"the class {name!r} is in both {splits[name]} and {split}; few-shot splits must "
                "hold different classes. Upload one folder per class, and they are split for you",
            )
    return Arrangement("mini-imagenet" if splits == mini_imagenet.SPLITS else "folders", labels)


def _omniglot(paths: Sequence[str]) -> dict[str, Label]:
    """Characters of all alphabets are split at random, as in the Reptile and MAML papers."""
    names = {path: "/".join(path.split("/")[-3:-1]) for path in paths}
    order = in_fixed_shuffle(set(names.values()))
    held_out = [
        split
        for split, count in OMNIGLOT_SPLITS.items()
        for _ in range(round(count * len(order) / OMNIGLOT_CHARACTERS))
    ]
    splits = dict(zip(order, held_out, strict=False))
    return {path: Label(name, splits.get(name, "train")) for path, name in names.items()}


def _listed(paths: Sequence[str], lists: Mapping[str, bytes]) -> dict[str, Label]:
    """Labels from `filename,label` lists. Empty where there are none, or folders name splits."""
    if any(folder in SPLIT_NAMES for path in paths for folder in path.lower().split("/")[:-2]):
        return {}
    by_file_name = defaultdict(list)
    for path in paths:
        by_file_name[path.rpartition("/")[2]].append(path)
    rows = [
        (f"{source!r}, line {line}: {file!r}", file, Label(name, _split_of_list(source)))
        for source, content in sorted(lists.items())
        for line, file, name in _rows(source, content)
    ]
    classes = {label.name: label for _, _, label in rows}
    renamed = not any(file.rpartition("/")[2] in by_file_name for _, file, _ in rows)
    if renamed and classes.keys() <= set(map(_folder_name, paths)):
        # The published lists number the pictures, while most copies keep ImageNet's file names.
        if twice := next((where for where, _, label in rows if classes[label.name] != label), None):
            raise InputError("files", f"{twice} is of a class that is also in another split")
        return {path: classes[name] for path in paths if (name := _folder_name(path)) in classes}
    labels: dict[str, Label] = {}
    for where, file, label in rows:
        candidates = by_file_name.get(file.rpartition("/")[2], [])
        found = [path for path in candidates if f"/{path}".endswith(f"/{file}")]
        if len(found) != 1:
            problem = "matches several pictures" if found else "is not among the pictures"
            raise InputError("files", f"{where} {problem}")
        if labels.setdefault(found[0], label) != label:
            raise InputError("files", f"{where} is already listed in another class or split")
    return labels


def _split_of_list(source: str) -> Split:
    return SPLIT_NAMES[source.rpartition("/")[2].lower().removesuffix(".csv")]


def _folder_name(path: str) -> str:
    return path.rpartition("/")[0].rpartition("/")[2]


def _rows(source: str, content: bytes) -> list[tuple[int, str, str]]:
    try:
        text = content.decode("utf-8-sig")
        separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        table = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError("files", f"{source!r} is not a UTF-8 CSV file: {error}") from error
    table = [(line, row) for line, row in table if any(row)]
    header = [cell.lower() for cell in table[0][1]] if table else []
    if "filename" not in header or "label" not in header:
        raise InputError("files", f"{source!r} must start with the header `filename,label`")
    rows = []
    for line, row in table[1:]:
        cells = dict(zip(header, row, strict=False))
        if not cells.get("filename") or not cells.get("label"):
            raise InputError("files", f"{source!r}, line {line}: needs a filename and a label")
        rows.append((line, cells["filename"], cells["label"]))
    return rows


def _split_names(siblings: Iterable[str]) -> dict[str, Split]:
    """Folders such as `training_set` and `test_set` name splits too, where they lie together."""
    words = {name: re.findall("[a-z]+", name) for name in map(str.lower, siblings)}
    paired = BASE_AND_NOVEL.keys() <= {word for own in words.values() for word in own}
    known = SPLIT_NAMES | (BASE_AND_NOVEL if paired else {})
    found = {}
    for name, own in words.items():
        if len(splits := {known[word] for word in own if word in known}) == 1:
            found[name] = splits.pop()
    return SPLIT_NAMES | (found if len(set(found.values())) > 1 else {})


def _folders(paths: Sequence[str]) -> dict[str, Label]:
    """A class is a folder that holds pictures, named from its split or the shared top folder."""
    owners = {path: tuple(path.split("/")[:-1]) for path in paths}
    folders = set(owners.values())
    parents = {folder[:depth] for folder in folders for depth in range(len(folder))}
    classes = sorted(folders - parents)
    above = [folder[:-1] for folder in classes]
    differs = [len(set(names)) > 1 for names in zip(*above, strict=False)]
    shared = [*differs, True].index(True)
    splits = _split_names({folder[shared] for folder in above if len(folder) > shared})
    for folder in sorted(folders & parents):
        # A preview at the top of the archive or of a split belongs to no class.
        if len(folder) > shared and folder[-1].lower() not in splits:
            name = "/".join(folder)
            raise InputError(
                "files", f"{name!r} holds both pictures and folders of them: is it one class?"
            )
    labels = _labels([folder[shared:] for folder in classes], splits)
    return {
        path: labels[folder[shared:]]
        for path, folder in owners.items()
        if folder not in parents and folder[shared:] in labels
    }


def _labels(classes: Sequence[Folder], splits: Mapping[str, Split]) -> dict[Folder, Label]:
    """`SPLIT/CLASS`, `CLASS/SPLIT` or plain classes, whose paths start below the top folder."""
    if all(len(folder) > 1 and folder[-1].lower() in SPLIT_NAMES for folder in classes):
        return {f: Label("/".join(f[:-1]), SPLIT_NAMES[f[-1].lower()]) for f in classes}
    labels = {}
    for folder in classes:
        for at, name in enumerate(folder[:-1]):
            if name.lower() in splits:
                labels[folder] = Label("/".join(folder[at + 1 :]), splits[name.lower()])
    trained = {label.name for label in labels.values() if label.split == "train"}
    unplaced = [
        folder
        for folder in classes
        if folder not in labels
        # Pictures straight under `test`, beside `train/CLASS`, have no labels.
        and "/".join(folder).lower() not in splits
        and not ("/".join(folder[1:]) in trained and HELD_BACK.search(folder[0]))
    ]
    if labels and not unplaced:
        return labels
    if mini_imagenet.has_whole_splits({folder[-1] for folder in classes if folder}):
        return {f: Label(f[-1], mini_imagenet.SPLITS[f[-1]]) for f in classes}
    if labels:
        raise InputError(
            "files",
            f"{'/'.join(unplaced[0])!r} lies beside the folders of the splits, but in none of "
            "them; move it into train, val or test, or remove it",
        )
    _refuse_repeated_groups(classes)
    return {folder: Label("/".join(folder), "train") for folder in classes}


def _refuse_repeated_groups(classes: Iterable[Folder]) -> None:
    """Were `day1/cat` and `day2/cat` two classes, cats could be both trained and tested on."""
    groups = defaultdict(list)
    for folder in filter(None, classes):
        groups["/".join(folder[:-1])].append(folder[-1])
    alike = len({tuple(names) for names in groups.values()}) == 1
    owners: dict[str, str] = {}
    for group, names in groups.items():
        # Each alphabet has a `character01` of its own, so numbers count only if all are alike.
        telling = [name for name in names if alike or not _NUMBERED.fullmatch(name)]
        for other, count in Counter(owners.setdefault(name, group) for name in telling).items():
            if other != group and count > max(1, min(len(names), len(groups[other])) / 2):
                example = next(name for name in telling if owners[name] == other)
                raise InputError(
                    "files",
                    f"{other!r} and {group!r} hold folders of the same names, such as "
                    f"{example!r}; merge those that are one class, or give them different names",
                )
