"""What a deep method or a network owes, tried on tiny generated pictures."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ftml.components import Component
from ftml.data.images.index import PictureIndex
from ftml.fewshot import engine
from ftml.fewshot.building import build
from ftml.fewshot.episodes import Place
from ftml.fewshot.library import Classes
from ftml.fewshot.method import Method
from ftml.fewshot.model import FewshotModel
from ftml.fewshot.network import Network
from ftml.fewshot.plan import make_plans
from ftml.fewshot.seed_group import SeedGroup
from ftml.fewshot.sources.pictures import Pictures
from ftml.runtime.progress import Progress
from ftml.specs.fewshot import FewshotEvaluate, FewshotSpec
from ftml.testing.findings import Finding, attempt

Checks = Iterator[tuple[str, Callable[[], str | None]]]

CLASSES, EACH, SIDE, WAYS = 15, 40, 28, 3
SEED, OTHER_SEED = 7, 3
SHORT = {"meta_iterations": 3, "meta_batch": 2}
INDEX = PictureIndex(
    "folders", SIDE, 1, [f"{c}" for c in range(CLASSES)], [EACH] * CLASSES, ["train"] * CLASSES
)
CPU = Place(torch.device("cpu"), torch.float32)
ADVICE = "keep all that changes in the state, and draw random numbers from torch"


def check(cls: type[Component], **settings: Any) -> list[Finding]:
    """`settings` are those that are to differ from their defaults."""
    findings, short = [], {key: n for key, n in SHORT.items() if key in cls.model_fields}
    for name in cls.names():
        prefix = f"{name}: " * (len(cls.names()) > 1)
        try:
            component = cls.model_validate({"type": name, **short, **settings})
        except ValueError as error:
            return [Finding("has a default for every setting", str(error))]
        checks = _method(component) if isinstance(component, Method) else _network(component)
        for title, run in checks:
            findings.append(attempt(prefix + title, run))
            # The rest would only fail in the same way.
            if findings[-1].problem and title == "trains and is tested":
                break
    return findings


class _Flat(Network):
    """Unlike the standard networks in its names, and it has dropout."""

    def build(self, inputs: tuple[int, ...], outputs: int) -> nn.Module:
        hidden = nn.Linear(int(np.prod(inputs)), 8)
        return nn.Sequential(
            nn.Flatten(), hidden, nn.Dropout(0.1), nn.Tanh(), nn.Linear(8, outputs)
        )


def _method(method: Method) -> Checks:
    yield from _runs(_spec([method], {"filters": 4}))
    yield "runs on another network", lambda: _succeeds(_spec([method], _Flat(type="flat")))


def _network(network: Any) -> Checks:
    short = SHORT | {"meta_iterations": 2, "inner_steps": 1}
    methods = [short | {"type": "reptile"}, short | {"type": "maml", "inner_lr": 0.01}]

    def takes_colour() -> str | None:
        x = torch.rand(2, 3, 84, 84, generator=torch.Generator().manual_seed(0))
        try:
            net = build(network, (3, 84, 84), 5, SEED, CPU)
            net(net.first, x)
        except Exception as error:
            return f"it does not take colour pictures of 84 pixels a side: {error}"
        return None

    def has_a_head() -> None:
        net = build(network, (1, SIDE, SIDE), WAYS, SEED, CPU)
        assert len(net.features(net.first, _pictures()[:4] / 255)) == 4, "its head is not by input"

    yield from _runs(_spec(methods, network))
    yield "has a head, for methods that use its features", has_a_head
    yield "tried on other pictures", takes_colour


def _runs(spec: FewshotSpec) -> Checks:
    @functools.cache
    def whole() -> list[tuple[Progress, bytes]]:
        """Each report, with its checkpoint."""
        return [(r, r.checkpoint()) for r in _reports(spec) if r.checkpoint]

    def reports() -> list[Progress]:
        return [report for report, _ in whole()]

    def runs() -> None:
        _results(reports())

    def resumes() -> None:
        stops = list({content: at for at, (_, content) in enumerate(whole())}.items())
        for content, at in (stops[0], stops[len(stops) // 4], stops[len(stops) // 2]):
            resumed = _results([*reports()[: at + 1], *_reports(spec, content)])
            assert resumed == _results(reports()), f"a resumed run ends differently; {ADVICE}"

    def ignores_other_seeds() -> None:
        both = _results(_reports(spec.model_copy(update={"seeds": [OTHER_SEED, SEED]})))
        same = all(both.get(key) == value for key, value in _results(reports()).items())
        assert same, f"a seed gives other results after another seed; {ADVICE}"

    def evaluation_changes_nothing() -> None:
        evaluate = FewshotEvaluate(episodes=1, steps=1, validation_episodes=0)
        unvalidated = _results(_reports(spec.model_copy(update={"evaluate": evaluate})))
        models = (item for item in _results(reports()).items() if item[0][2] == "model")
        same = all(unvalidated[key] == model for key, model in models)
        assert same, f"validation changes what is learned; {ADVICE}"

    yield "trains and is tested", runs
    yield "resumes exactly", resumes
    yield "ignores other seeds", ignores_other_seeds
    yield "evaluation changes no state", evaluation_changes_nothing
    yield "its model file loads and predicts the same", lambda: _model_predicts(spec)


def _model_predicts(spec: FewshotSpec) -> None:
    pictures = _pictures()
    for plan in make_plans(spec, _data(spec)):
        group = SeedGroup(plan, spec.seeds, CPU.device)
        list(group.run())
        end = engine.outcome(group, 0)
        assert end.model, end.error
        model = FewshotModel.load(end.model)
        episode = plan.sources["test"].draw(spec.seeds, [0], 1, CPU).at(0)
        live, loaded = (
            learned.outputs(episode, plan.held_at_test, False, 0)
            for learned in (group.learned(0), model.learned)
        )
        cause = "keep all that is learned in the state, and all that is drawn in the module's "
        assert torch.allclose(live, loaded, 1e-4, 1e-5), (
            f"it does not; {cause}parameters or buffers"
        )
        # A user may give fewer classes than the run had, of unequal sizes.
        classifier = model.adapt(pictures[[0, 1, EACH]], ["ash", "ash", "elm"])
        shares = classifier.probabilities(pictures[2:4])
        assert np.isfinite(shares).all(), "with two classes, its probabilities are not finite"
        alone = np.vstack([classifier.probabilities(pictures[[row]]) for row in (2, 3)])
        cause = "`predict` must not change what `adapt` returned"
        assert np.allclose(alone, shares, atol=1e-3), f"a prediction depends on others; {cause}"


def _spec(methods: list[Any], network: Any) -> FewshotSpec:
    return FewshotSpec.parse(
        {
            "kind": "fewshot",
            "data": {"dataset": "generated", "ways": WAYS, "shots": 2},
            "methods": methods,
            "network": network,
            "seeds": [SEED],
            "evaluate": {"episodes": 2, "steps": 1, "every": 1, "validation_episodes": 1},
            "precision": "float32",
        }
    )


@functools.cache
def _pictures() -> Tensor:
    """A blocky pattern for each class, under noise."""
    rng = np.random.default_rng(0)
    patterns = rng.uniform(0, 255, (CLASSES, 1, SIDE // 7, SIDE // 7)).repeat(7, 2).repeat(7, 3)
    noisy = patterns + rng.normal(0, 40, (CLASSES, EACH, SIDE, SIDE))
    return torch.from_numpy(noisy.clip(0, 255).astype(np.uint8)).view(-1, 1, SIDE, SIDE)


def _reports(spec: FewshotSpec, checkpoint: bytes | None = None) -> Iterator[Progress]:
    """With fresh copies of the classes' settings, as another process would have."""
    methods, network = [type(m)(**dict(m)) for m in spec.methods], spec.network
    fresh = spec.model_copy(update={"methods": methods, "network": type(network)(**dict(network))})
    return engine.run_on(fresh, _data(fresh), CPU.device, checkpoint, report_seconds=0)


def _data(spec: FewshotSpec) -> Pictures:
    return Pictures(spec, Classes(_pictures(), INDEX).pictures())


def _succeeds(spec: FewshotSpec) -> None:
    _results(_reports(spec))


def _results(reports: Iterable[Progress]) -> dict[tuple[str, int, str], Any]:
    """By method and seed: each curve, the final metrics and the model file."""
    results: dict[tuple[str, int, str], Any] = {}
    for report in reports:
        for chunk in report.curves:
            points = results.setdefault((chunk.method, chunk.seeds[0], f"{chunk.metric} curve"), [])
            points += zip(chunk.x.tolist(), chunk.values[0].tolist(), strict=True)
        for end in report.outcomes:
            assert end.error is None, f"{end.method} {end.error}"
            results[end.method, end.seed, "metrics"] = end.metrics
            results[end.method, end.seed, "model"] = end.model
    return results
