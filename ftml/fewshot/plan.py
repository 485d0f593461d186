"""A spec laid against its data: the classes of each split, and every default that depends on it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ftml.data.images_index import PictureIndex, Split, in_fixed_shuffle
from ftml.errors import InputError
from ftml.specs.fewshot import (
    DeepMaml,
    FewshotEvaluate,
    FewshotMethod,
    FewshotSpec,
    MinibatchMethod,
    NetworkName,
    Scratch,
)

HELD_OUT: dict[Split, float] = {"test": 0.20, "validation": 0.16}
USUAL_TRAIN_SHOTS = 10
USUAL_TEST_STEPS = 50


@dataclass(frozen=True)
class Architecture:
    type: NetworkName
    filters: int
    channels: int
    size: int
    ways: int

    @property
    def sides(self) -> list[int]:
        """The side of each block's input, and of the last one's output."""
        return [-(-self.size // 2**block) for block in range(5)]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Kernels are `[out, row, column, in]`. Batch norm would cancel a convolution's bias."""
        shapes: dict[str, tuple[int, ...]] = {}
        for block in range(4):
            inputs = self.filters if block else self.channels
            shapes[f"conv{block}.weight"] = (self.filters, 3, 3, inputs)
            shapes[f"norm{block}.weight"] = shapes[f"norm{block}.bias"] = (self.filters,)
        features = self.sides[4] ** 2 * self.filters
        return shapes | {"head.weight": (self.ways, features), "head.bias": (self.ways,)}

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def floats_per_picture(self) -> int:
        """Roughly what a backward pass keeps: each block's patches and two activations."""
        first, *rest = self.areas
        return first * (9 * self.channels + 2 * self.filters) + sum(rest) * 11 * self.filters

    @property
    def areas(self) -> list[int]:
        """The pixels that each convolution computes for one picture."""
        sides = self.sides[1:] if self.type == "strided" else self.sides[:4]
        return [side**2 for side in sides]


@dataclass(frozen=True)
class Protocol:
    """The shape of an episode: pictures of each class, and the minibatches of the support set."""

    ways: int
    shots: int
    queries: int
    steps: int
    batch: int


class Work(NamedTuple):
    """In passes of one picture forwards and backwards, for one seed."""

    iteration: float
    episode: float
    total: float


@dataclass(frozen=True)
class Course:
    """What one method does. `classes` has positions in the index, for the splits in use."""

    method: FewshotMethod
    training: Protocol | None
    testing: Protocol
    classes: dict[Split, list[int]]
    notes: list[str]
    white: int
    """As in the index. The model prepares new pictures of 16 bits by it."""

    @property
    def iterations(self) -> int:
        return 0 if isinstance(self.method, Scratch) else self.method.meta_iterations

    @property
    def meta_batch(self) -> int:
        return 0 if isinstance(self.method, Scratch) else self.method.meta_batch

    @property
    def second_order(self) -> bool:
        return isinstance(self.method, DeepMaml) and not self.method.first_order

    @property
    def pictures_held(self) -> int:
        """The most pictures whose activations one task keeps at a time, in training or at test."""
        train, held = self.training, self.testing.batch
        if train is None:
            return held
        queries = train.ways * train.queries
        if self.second_order:
            return max(held, train.steps * train.batch + queries)
        return max(held, train.batch, queries)

    def validation_period(self, evaluate: FewshotEvaluate) -> int:
        """Meta-iterations between validations, or 0 for none. The last is validated too."""
        if "validation" not in self.classes:
            return 0
        return evaluate.every or max(100, self.iterations // 10)

    def work(self, evaluate: FewshotEvaluate) -> Work:
        test, train = self.testing, self.training
        queries = test.ways * test.queries
        predicted = queries if evaluate.transductive else queries * (test.ways * test.shots + 1)
        episode = test.steps * test.batch + predicted / 3
        task = 0
        if train is not None:
            passes = 4 if self.second_order else 1
            task = passes * train.steps * train.batch + train.ways * train.queries
        period = self.validation_period(evaluate)
        episodes = period and -(-self.iterations // period) * evaluate.validation_episodes
        iteration = task * self.meta_batch
        total = iteration * self.iterations + episode * (episodes + evaluate.episodes)
        return Work(iteration, episode, total)


@dataclass(frozen=True)
class Plan:
    architecture: Architecture
    rotations: bool
    courses: list[Course]


def make_plan(spec: FewshotSpec, index: PictureIndex) -> Plan:
    """Raises `InputError` where the spec asks for more than the data has."""
    data = spec.data
    notes: list[str] = []
    splits = _split(index, data.ways)

    def usable(split: Split, need: int, field: str, notes: list[str]) -> list[int]:
        """The classes of a split that have `need` pictures."""
        kept = [c for c in splits[split] if index.counts[c] >= need]
        small = [c for c in splits[split] if index.counts[c] < need]
        if small and (data.small_classes == "refuse" or not kept):
            advice = "; `data.small_classes: drop` leaves such classes out" if kept else ""
            raise InputError(
                field,
                f"an episode takes {need} pictures of each class, queries included, but the "
                f"{split} class {index.classes[small[0]]!r} has {index.counts[small[0]]}{advice}",
            )
        if small:
            notes.append(f"Left out {len(small)} {split} classes with under {need} pictures.")
        if len(kept) < data.ways and split != "validation":
            raise InputError(
                "data.ways",
                f"is {data.ways}, but only {len(kept)} of the data set's {len(index.classes)} "
                f"classes can be {split} classes; training and test classes must differ",
            )
        return kept

    episode = data.shots + spec.evaluate.queries
    test = usable("test", episode, "data.shots", notes)
    sizes = [index.counts[c] for c in splits["train"] if index.counts[c] >= episode]
    courses = []
    for position, method in enumerate(spec.methods):
        training, testing = _protocols(spec, method, min(sizes, default=0))
        course = Course(method, training, testing, {"test": test}, list(notes), index.white)
        courses.append(course)
        if training is None:
            continue
        explicit = getattr(method, "train_shots", None)
        field = f"methods.{position}.train_shots" if explicit else "data.shots"
        need = training.shots + training.queries
        course.classes["train"] = usable("train", need, field, course.notes)
        if spec.evaluate.validation_episodes:
            validation = usable("validation", episode, "data.shots", course.notes)
            if len(validation) >= data.ways:
                course.classes["validation"] = validation
            else:
                course.notes.append("Too few classes are left for a validation curve.")

    kind = spec.network.type or ("strided" if index.size <= 32 else "pooled")
    filters = spec.network.filters or (64 if kind == "strided" else 32)
    return Plan(
        architecture=Architecture(kind, filters, index.channels, index.size, data.ways),
        rotations=index.layout == "omniglot" if data.rotations is None else data.rotations,
        courses=courses,
    )


def _split(index: PictureIndex, ways: int) -> dict[Split, list[int]]:
    """The data set's own splits. One that it lacks is taken from the training classes."""
    classes: dict[Split, list[int]] = {"train": [], "validation": [], "test": []}
    positions = {name: position for position, name in enumerate(index.classes)}
    for name in in_fixed_shuffle(index.classes):
        classes[index.splits[positions[name]]].append(positions[name])
    for split, share in HELD_OUT.items():
        count = max(ways, round(share * len(index.classes)))
        if not classes[split] and (split == "test" or len(classes["train"]) - count >= ways):
            classes[split], classes["train"] = classes["train"][:count], classes["train"][count:]
    return classes


def _protocols(
    spec: FewshotSpec, method: FewshotMethod, smallest_class: int
) -> tuple[Protocol | None, Protocol]:
    ways, shots, evaluate = spec.data.ways, spec.data.shots, spec.evaluate
    training, steps, batch = None, USUAL_TEST_STEPS, ways * shots
    if isinstance(method, DeepMaml):
        support, queries = method.train_shots or shots, method.train_queries or shots
        training = Protocol(ways, support, queries, method.inner_steps, ways * support)
        steps = max(method.inner_steps, 3)
    elif isinstance(method, MinibatchMethod):
        support = method.train_shots or max(shots, min(USUAL_TRAIN_SHOTS, smallest_class))
        training = Protocol(ways, support, 0, method.inner_steps, method.inner_batch)
        batch = min(batch, method.inner_batch)
    steps = next(n for n in (method.test_steps, evaluate.steps, steps) if n is not None)
    return training, Protocol(ways, shots, evaluate.queries, steps, evaluate.batch or batch)
