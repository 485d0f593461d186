"""A spec laid against its data: the classes of each split, and every default that depends on it."""

from dataclasses import dataclass
from typing import NamedTuple

from ftml.data.images_index import PictureIndex, Split, in_fixed_shuffle
from ftml.errors import InputError
from ftml.fewshot.episodes import Protocol
from ftml.fewshot.method import MAX_STEPS, Method, Schedule
from ftml.specs.fewshot import FewshotEvaluate, FewshotSpec

HELD_OUT: dict[Split, float] = {"test": 0.20, "validation": 0.16}


class Work(NamedTuple):
    """In passes of one picture forwards and backwards, for one seed."""

    iteration: float
    episode: float
    total: float


@dataclass(frozen=True)
class Course:
    """What one method does. `classes` has positions in the index, for the splits in use."""

    method: Method
    schedule: Schedule
    testing: Protocol
    classes: dict[Split, list[int]]
    notes: list[str]
    white: int
    """As in the index. The model prepares new pictures of 16 bits by it."""

    @property
    def pictures_held(self) -> int:
        """The most pictures whose activations one task keeps at a time, in training or at test."""
        train, held = self.schedule.training, self.testing.batch
        if train is None:
            return held
        queries = train.ways * train.queries
        if self.schedule.second_order:
            return max(held, train.steps * train.batch + queries)
        return max(held, train.batch, queries)

    def validation_period(self, evaluate: FewshotEvaluate) -> int:
        """Meta-iterations between validations, or 0 for none. The last is validated too."""
        if "validation" not in self.classes:
            return 0
        return evaluate.every or max(100, self.schedule.iterations // 10)

    def work(self, evaluate: FewshotEvaluate) -> Work:
        test, train = self.testing, self.schedule.training
        queries = test.ways * test.queries
        predicted = queries if evaluate.transductive else queries * (test.ways * test.shots + 1)
        episode = test.steps * test.batch + predicted / 3
        task = 0
        if train is not None:
            passes = 4 if self.schedule.second_order else 1
            task = passes * train.steps * train.batch + train.ways * train.queries
        period = self.validation_period(evaluate)
        episodes = period and -(-(self.schedule.iterations or 1) // period)
        episodes *= evaluate.validation_episodes
        iteration = task * self.schedule.meta_batch
        total = iteration * self.schedule.iterations + episode * (episodes + evaluate.episodes or 1)
        return Work(iteration, episode, total)


@dataclass(frozen=True)
class Plan:
    inputs: tuple[int, ...]
    """The shape of one picture."""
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
    trial = getattr(spec, "is_trial", False)
    test = usable("validation" if trial else "test", episode, "data.shots", notes)
    if spec.episode_seed is not None or not spec.evaluate.episodes:
        count = len(usable("validation", episode, "data.shots", []))
        if count < data.ways:
            cause = f"is {data.ways}, but only {count} classes are left to validate on"
            raise InputError("data.ways", cause)
    sizes = [index.counts[c] for c in splits["train"] if index.counts[c] >= episode]
    courses = []
    for position, method in enumerate(spec.methods):
        schedule = method.make_schedule(data.ways, data.shots, min(sizes, default=0))
        training, testing = schedule.training, _testing(spec, method, schedule)
        for shape in filter(None, (training, testing)):
            if shape.steps not in range(MAX_STEPS + 1) or shape.batch < 2:
                cause = f"must take 0 to {MAX_STEPS:,} steps, each on at least 2 pictures"
                raise InputError(f"methods.{position}", cause)
        course = Course(method, schedule, testing, {"test": test}, list(notes), index.white)
        courses.append(course)
        if training is not None:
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

    return Plan(
        inputs=(index.channels, index.size, index.size),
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


def _testing(spec: FewshotSpec, method: Method, schedule: Schedule) -> Protocol:
    data, evaluate = spec.data, spec.evaluate
    choices = getattr(method, "test_steps", None), evaluate.steps, schedule.test_steps
    steps, batch = next(n for n in choices if n is not None), evaluate.batch or schedule.test_batch
    return Protocol(data.ways, data.shots, evaluate.queries, steps, batch)
