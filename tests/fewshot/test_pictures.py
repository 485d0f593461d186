import csv
import io
import json
import pickle
import struct
import tarfile
import zlib
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save

from ftml.data.datasets import ReadOptions
from ftml.data.images import mini_imagenet, storing
from ftml.data.images.index import read_index
from ftml.data.images.storing import store_pictures
from ftml.data.uploads import ingest
from ftml.errors import InputError
from ftml.fewshot.model import FewshotModel
from ftml.fewshot.sources import open_data
from ftml.runtime.dispatch import execute
from tests.fewshot.samples import METHODS, drawings, encoded, folders, gathered, small_spec, zipped

GREY = encoded(Image.new("L", (10, 10), 100))
TWO_CLASSES = [("a/1.png", GREY), ("b/1.png", GREY)]
PAIR = folders(drawings(classes=1, each=2))


@pytest.fixture
def target(tmp_path):
    return tmp_path / "stored.safetensors"


def palette_picture():
    picture = Image.new("P", (9, 9), 1)
    picture.putpalette([0, 0, 0, 10, 20, 30])
    return picture


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        (encoded(Image.new("1", (300, 7), 1)), [255] * 3),
        (encoded(Image.new("L", (1, 1), 77), "BMP"), [77] * 3),
        (encoded(Image.new("I;16", (9, 9), 257 * 77)), [77] * 3),
        (encoded(Image.new("F", (9, 9), 0.2), "TIFF"), [51] * 3),
        (encoded(Image.new("RGB", (640, 480), (200, 40, 90)), "JPEG"), [200, 40, 90]),
        (encoded(Image.new("CMYK", (9, 9), (255, 0, 0, 0)), "JPEG"), [0, 255, 255]),
        (encoded(Image.new("RGBA", (9, 9), (0, 0, 0, 0))), [255] * 3),
        (
            encoded(Image.new("RGBA", (9, 9), (255, 0, 0, 128)), "WEBP", lossless=True),
            [255, 127, 127],
        ),
        (encoded(Image.new("LA", (9, 9), (0, 128))), [127] * 3),
        (encoded(palette_picture(), "GIF"), [10, 20, 30]),
        (encoded(palette_picture(), transparency=1), [255] * 3),
    ],
    ids=range(11),
)
def test_every_mode_keeps_its_colour(target, content, colour):
    red = encoded(Image.new("RGB", (20, 20), "red"))
    store_pictures([("a/1.PNG", content), ("b/1.png", red)], target, 16)
    pictures = load_file(target)["pictures"]
    assert pictures.shape == (2, 3, 16, 16)
    assert np.abs(pictures[0].transpose(1, 2, 0) - np.array(colour)).max() <= 2


def test_pictures_saved_by_a_browser_or_as_netpbm_are_read(target):
    picture = Image.new("L", (10, 10), 200)
    more = [("a/2.jfif", encoded(picture, "JPEG")), ("b/2.pgm", encoded(picture, "PPM"))]
    store_pictures(TWO_CLASSES + more, target)
    assert load_file(target)["pictures"].mean((1, 2, 3)).tolist() == [100, 200, 100, 200]


def deep_colour_png(values):
    """Pillow cannot write 16-bit colour."""

    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", *values.shape[::-1], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in values)
    return GREY[:8] + chunk(header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")


@pytest.mark.parametrize("write", [encoded, deep_colour_png])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_sixteen_bit_files_are_scaled_together_by_the_bits_that_they_use(target, bits, write):
    ramp = np.arange(256).reshape(16, 16)
    bright = np.rint(ramp / 255 * (2**bits - 1)).astype(np.uint16)
    index = store_pictures([("a/1.png", write(bright)), ("b/1.png", write(bright // 5))], target)
    first, second = load_file(target)["pictures"][:, 0]
    assert index.white == read_index(target).white == 2**bits - 1
    assert (first == ramp).all()
    assert np.abs(second - ramp / 5).max() <= 1


def test_a_model_scales_new_pictures_as_its_data_set_was_scaled(target):
    deep = drawings(classes=8, each=4).astype(np.uint16) * 16
    store_pictures(folders(deep), target)
    spec = small_spec({"type": "scratch"}, evaluate={"episodes": 1})
    [outcome] = gathered(execute(spec, target))[1].values()
    dark = deep[0, 0] // 8
    given = FewshotModel.load(outcome.model).inputs([Image.fromarray(dark)])
    np.testing.assert_allclose(given[0, 0], dark / 4095, atol=1 / 255)


@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (200, 255), (250, 0), (255, 0)])
def test_ink_on_transparency_shows(target, ink, paper):
    stroke = np.eye(10, dtype=bool)
    drawing = np.dstack([np.full((10, 10, 3), ink), 255 * stroke]).astype(np.uint8)
    store_pictures([("a/1.png", encoded(drawing)), TWO_CLASSES[1]], target)
    assert (load_file(target)["pictures"][0, 0] == np.where(stroke, ink, paper)).all()


def test_the_file_is_what_safetensors_would_write(target):
    store_pictures([('猫 "a"/1.png', GREY), ("b/1.png", GREY)], target)
    about = {"layout": "folders", "size": 10, "channels": 1, "classes": ["b", '猫 "a"']}
    about |= {"counts": [1, 1], "splits": ["train", "train"], "ignored": 0}
    pictures = np.full((2, 1, 10, 10), 100, np.uint8)
    assert target.read_bytes() == save({"pictures": pictures}, {"ftml-pictures": json.dumps(about)})


def test_a_photograph_is_turned_upright(target):
    sideways, exif = np.zeros((32, 32), np.uint8), Image.Exif()
    sideways[:, :16], exif[0x0112] = 255, 6
    store_pictures([("a/1.jpg", encoded(sideways, "JPEG", exif=exif)), TWO_CLASSES[1]], target)
    picture = load_file(target)["pictures"][0, 0]
    assert picture[:12].min() > 240
    assert picture[20:].max() < 15


def test_the_size_and_channels_follow_the_pictures(target):
    large = encoded(Image.new("RGB", (500, 300), (9, 9, 9)))
    small, mixed = (
        store_pictures(TWO_CLASSES + more, target) for more in ([], [("b/2.png", large)])
    )
    assert (small.size, small.channels, mixed.size, mixed.channels) == (10, 1, 84, 1)


def test_order_strays_and_repeats_do_not_change_the_file(tmp_path):
    members = folders(drawings(classes=3, each=2))
    strays = ["top/.DS_Store", "__MACOSX/top/class00/._00.png", "top/class00/Thumbs.db"]
    strays += ["top/class00/.ipynb_checkpoints/00.png", "top/README.txt"]
    messy = [*reversed(members), members[0], ("top/preview.png", GREY)]
    messy.append(("top/class00/00_copy.png", members[0][1]))
    store_pictures(members, tmp_path / "clean")
    index = store_pictures(messy + [(name, b"\0") for name in strays], tmp_path / "messy")
    assert (tmp_path / "clean").read_bytes() == (tmp_path / "messy").read_bytes()
    assert (index.classes, index.ignored) == (["class00", "class01", "class02"], 8)


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["x/train/a", "x/Val/b", "x/test/c"], {"a": "train", "b": "validation", "c": "test"}),
        (["test/a", "test/b"], {"a": "train", "b": "train"}),
        (["x/train", "x/bus"], {"train": "train", "bus": "train"}),
        (["x/cats/black", "x/dogs/black"], {"cats/black": "train", "dogs/black": "train"}),
        (["x/images_train/a", "x/Test set/b"], {"a": "train", "b": "test"}),
        (["train_cars/a", "boats/b"], {"train_cars/a": "train", "boats/b": "train"}),
        (["x/train/a", "x/train/b", "x/test"], {"a": "train", "b": "train"}),
        (["base/a", "val/b", "novel/c"], {"a": "train", "b": "validation", "c": "test"}),
        (
            ["a/1", "a/2", "b/1", "b/2", "b/3"],
            dict.fromkeys(["a/1", "a/2", "b/1", "b/2", "b/3"], "train"),
        ),
        (["novel/a", "poem/b"], {"novel/a": "train", "poem/b": "train"}),
        (["train_train/a", "train_val/a", "train_test/a", "test/b"], {"a": "train", "b": "test"}),
        (["猫", "caf\udce9"], {"猫": "train", "caf\\udce9": "train"}),
    ],
)
def test_classes_and_splits_come_from_folders(target, paths, expected):
    store_pictures([(f"{path}/1.png", GREY) for path in paths], target)
    index = read_index(target)
    assert dict(zip(index.classes, index.splits, strict=True)) == expected


@pytest.mark.parametrize("separator", ",;\t")
def test_a_list_may_be_saved_by_any_spreadsheet(target, separator):
    lines = "filename,label\r\n1.png,a\r\n2.png,b\r\n".replace(",", separator)
    members = [("1.png", GREY), ("2.png", GREY), ("train.csv", lines.encode())]
    assert store_pictures(members, target).classes == ["a", "b"]


def filled(*names):
    return [(f"{name}/1.png", GREY) for name in names]


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 9_000, 9_000, 8, 0, 0, 0, 0)
    return GREY[:12] + header + struct.pack(">I", zlib.crc32(header)) + GREY[33:]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("notes.txt", b"hello")], "holds no pictures"),
        ([("1.png", GREY), ("2.png", GREY)], "one folder per class"),
        ([("a/1.png", GREY), ("a/2.png", GREY)], "at least two classes"),
        ([("train/a/1.png", GREY), ("test/a/2.png", GREY)], "'a' is in both test and train"),
        (filled("training_set/a", "test_set/a"), "'a' is in both test and train"),
        (filled("a/train", "a/test", "b/train", "b/test"), "'a' is in both test and train"),
        (filled("train/a", "holdout/b"), "'holdout/b' lies beside the folders of the splits"),
        ([*TWO_CLASSES, ("a/2.tif", encoded(Image.new("F", (9, 9), 7), "TIFF"))], "from 0 to 1"),
        (filled("1/a", "1/b", "2/a", "2/b", "2/c", "3/d"), "'1' and '2' hold folders of the same"),
        (filled("1/a", "1/b", "2/a", "2/b"), "'1' and '2' hold folders of the same names"),
        ([*PAIR, *((f"copy/{n[-6:]}", c) for n, c in PAIR)], "'copy' and 'top/class00' share 2"),
        ([*TWO_CLASSES, ("a/small/1.png", GREY)], "'a' holds both pictures and folders"),
        ([*TWO_CLASSES, ("a/2.png", GREY[:45])], "'a/2.png' is damaged"),
        ([*TWO_CLASSES, ("a/2.jpg", b"<html>404</html>")], "'a/2.jpg' is damaged"),
        ([*TWO_CLASSES, ("a/2.png", huge_png())], "more than the limit of 64,000,000 pixels"),
        ([("1.png", GREY), ("train.csv", b"1.png,a\n")], "header `filename,label`"),
        ([("1.png", GREY), ("train.csv", b"filename,label\n2.png,a\n")], "line 2: '2.png' is not"),
        ([("1.png", GREY), ("train.csv", b"filename,label\n1.png\n")], "line 2: needs a filename"),
        ([("1.png", GREY), ("val.csv", b"filename,label\n1.png,a\n1.png,b")], "already listed"),
    ],
    ids=range(19),
)
def test_bad_uploads_are_refused_with_the_cause(target, members, message):
    with pytest.raises(InputError, match=message):
        store_pictures(members, target)
    assert not target.exists()


def test_decoding_stops_at_its_limit(target, monkeypatch):
    monkeypatch.setattr(storing, "MAX_DECODED_BYTES", 1_000)
    endless = ((f"a/{number}.png", GREY) for number in range(10**9))
    with pytest.raises(InputError, match="smaller image_size"):
        store_pictures(endless, target)


def test_an_archive_cannot_escape_its_folder(tmp_path, target):
    archive = zipped(tmp_path / "up.zip", [*TWO_CLASSES, ("../c/1.png", GREY)])
    with pytest.raises(InputError, match="outside the archive"):
        ingest([archive], target, ReadOptions())


@pytest.mark.parametrize("kind", ["auto", "omniglot"])
def test_an_error_page_saved_as_the_data_set_is_refused(tmp_path, target, kind):
    page = tmp_path / "images_background.zip"
    page.write_text("<!DOCTYPE html>\n<html><body>Quota exceeded, try later</body></html>\n")
    with pytest.raises(InputError):
        ingest([page], target, ReadOptions(format=kind))


def test_a_pickle_is_never_loaded(tmp_path, target):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    archive = zipped(tmp_path / "mini.zip", [("cache-train.pkl", pickle.dumps(Marker()))])
    with pytest.raises(InputError, match="pickles are never loaded"):
        ingest([archive], target, ReadOptions(format="mini-imagenet"))
    assert not (tmp_path / "unpickled").exists()


def test_omniglot_is_read_whole(omniglot):
    index = read_index(omniglot)
    assert (index.layout, index.size, index.channels) == ("omniglot", 28, 1)
    assert Counter(index.splits) == {"train": 1_100, "validation": 100, "test": 423}
    assert set(index.counts) == {20}
    assert "Angelic/character01" in index.classes
    assert open_data(small_spec(METHODS["reptile"]), omniglot).rotations


def mini_imagenet_as(train, validation, test):
    """A picture for each class, below the folder that is given for its split."""
    tops = {"train": train, "validation": validation, "test": test}
    return [(f"{tops[split]}/{id}/{id}_7.JPEG", GREY) for id, split in mini_imagenet.SPLITS.items()]


def mini_imagenet_lists():
    rows = {file: ["filename,label"] for file in ("train", "validation", "test")}
    for id, split in mini_imagenet.SPLITS.items():
        rows[split].append(f"{id}00000005.jpg,{id}")
    return [(f"{file}.csv", "\n".join(lines).encode()) for file, lines in rows.items()]


@pytest.mark.parametrize(
    "members",
    [
        mini_imagenet_as("base", "val", "novel"),
        mini_imagenet_as("images", "images", "images"),
        mini_imagenet_as("seen", "val", "unseen"),
        mini_imagenet_as("images", "images", "images") + mini_imagenet_lists(),
        mini_imagenet_as("x/train_train", "x/val", "x/test")
        + [
            (name, encoded(Image.new("L", (10, 10), 7)))
            for held in ("x/train_val", "x/train_test")
            for name, _ in mini_imagenet_as(held, "", "")[:64]
        ],
    ],
    ids=range(5),
)
def test_every_layout_of_mini_imagenet_gives_the_standard_split(members, tmp_path, target):
    index = store_pictures(members, target)
    assert index.layout == "mini-imagenet"
    assert Counter(index.splits) == {"train": 64, "validation": 16, "test": 20}
    store_pictures(mini_imagenet_as("train", "val", "test"), tmp_path / "usual")
    assert target.read_bytes() == (tmp_path / "usual").read_bytes()


def test_another_split_of_the_same_classes_is_kept_and_not_called_mini_imagenet(target):
    index = store_pictures(mini_imagenet_as("train", "train", "test"), target)
    assert (index.layout, Counter(index.splits)) == ("folders", {"train": 80, "test": 20})


def test_both_layouts_of_mini_imagenet_give_one_data_set(real_data, tmp_path):
    listed, by_folder, lists, expected = [], [], [], {}
    rng = np.random.default_rng(0)
    for file, split in {"train": "train", "val": "validation", "test": "test"}.items():
        lines = (real_data / "mini-imagenet-splits" / f"{file}.csv").read_text().splitlines()
        kept = [line for number, line in enumerate(lines[1:]) if number % 600 < 3]
        lists.append(tmp_path / f"{file}.csv")
        lists[-1].write_text("\r\n".join(["\ufeff" + lines[0], *kept]), "utf-8")
        for name, label in csv.reader(kept):
            content = encoded(rng.integers(256, size=(90, 100, 3), dtype=np.uint8), "JPEG")
            listed.append((f"mini-imagenet/images/{name}", content))
            by_folder.append((f"{file}/{label}/{name.replace('.jpg', '.JPEG')}", content))
            expected[label] = split
    with tarfile.open(tmp_path / "folders.tar", "w") as archive:
        for name, content in by_folder:
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    uploads = [[zipped(tmp_path / "images.zip", listed), *lists], [tmp_path / "folders.tar"]]
    first, second = (ingest(files, tmp_path / "stored", ReadOptions()) for files in uploads)
    assert first.hash == second.hash
    index = read_index(tmp_path / "stored")
    assert (index.layout, index.size, index.channels) == ("mini-imagenet", 84, 3)
    assert dict(zip(index.classes, index.splits, strict=True)) == expected == mini_imagenet.SPLITS
    assert Counter(index.splits) == {"train": 64, "validation": 16, "test": 20}

    methods = [METHODS[name] | {"meta_batch": 1, "inner_steps": 1} for name in ("reptile", "maml")]
    evaluate = {"episodes": 1, "validation_episodes": 1, "steps": 1}
    spec = small_spec(*methods, iterations=1, data={"shots": 1}, network={}, evaluate=evaluate)
    assert (
        spec.network.architecture(open_data(spec, tmp_path / "stored").inputs, 3).type == "pooled"
    )
    _, outcomes = gathered(execute(spec, tmp_path / "stored"))
    assert [outcome.error for outcome in outcomes.values()] == [None, None]
