"""The evaluator: it draws tasks, lets each method play them, and only then counts the regret.

Seeds run in cohorts. A cohort's optima are solved first and shared by every method; its stream is
then played a span at a time, with a report and a possible checkpoint after each.
"""

from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from ftml.convex import evaluation, guarantees, ledger
from ftml.convex.adversary import Adversary
from ftml.convex.cohorts import MAX_SEEDS, Cohort, cohorts
from ftml.convex.families import FAMILIES
from ftml.convex.learned import model_files
from ftml.convex.ledger import Account
from ftml.convex.optima import hindsight
from ftml.convex.problem import Curves, Problem, State, join
from ftml.convex.tasks import Span
from ftml.progress import CurveChunk, Outcome, Progress
from ftml.specs.regret import Baseline, Fmrl, RegretMethod, RegretSpec

Result = TypeVar("Result")

SPAN_NUMBERS = {"cpu": 2**24, "cuda": 2**28}
SPAN_PARAMETERS = {"cpu": 2**19, "cuda": 2**25}
UNCERTIFIED = "the best parameters in hindsight for task {} could not be solved to a certified gap"


@torch.inference_mode()
def run_regret(
    spec: RegretSpec, dataset: Path | None, device: str, checkpoint: bytes | None
) -> Iterator[Progress]:
    where, labels = torch.device(device), [method.label for method in spec.methods]
    done, accounts = ledger.load(checkpoint, labels, where) if checkpoint else (0, [])
    while done < len(spec.seeds):
        # A cohort that was begun keeps its seeds, even on a device that has room for others.
        seeds = list(accounts[0].seeds) if accounts else spec.seeds[done:]
        if spec.data.adversary:
            seeds = seeds[:MAX_SEEDS]
            reports = _face_adversary(spec, Adversary.of(spec, seeds, where), accounts)
        else:
            cohort = next(cohorts(spec, dataset, seeds, where))
            seeds, reports = cohort.seeds, _run_cohort(spec, cohort, accounts)
            del cohort
        for report in reports:
            finished = report.fraction == 1
            position = (done + len(seeds), []) if finished else (done, accounts)
            fraction = (done + report.fraction * len(seeds)) / len(spec.seeds)
            yield replace(report, fraction=fraction, checkpoint=partial(ledger.save, *position))
        done, accounts = done + len(seeds), []


def _run_cohort(spec: RegretSpec, cohort: Cohort, accounts: list[Account]) -> Iterator[Progress]:
    """Fills `accounts`, unless they come from a checkpoint. The last report has a fraction of 1."""
    problem, tasks = cohort.problem, cohort.train.sizes.shape[1]
    played = accounts[0].tasks / tasks if accounts else 0
    solving = hindsight(problem, cohort.train, cohort.identity)
    optimum, best = yield from _reporting(
        solving, lambda share: 0.3 * (1 if played else share) + 0.65 * played
    )
    whole = Span(cohort.train, optimum.nan_to_num_())
    if not accounts:
        for method in spec.methods:
            state = FAMILIES[method.type].start(problem, method, whole)
            accounts.append(Account(method.label, cohort.seeds, state))
        yield Progress(0.3, outcomes=_fail_uncertified(accounts, best))

    while (first := accounts[0].tasks) < tasks:
        span = whole.cut(first, first + _span_width(spec, whole, first))
        shared = (
            {"quadratic_growth": guarantees.quadratic_growth(problem, span)}
            if spec.quadratic_growth
            else {}
        )
        chunks: list[CurveChunk] = []
        failures: list[Outcome] = []
        for account, (state, curves) in zip(
            accounts, _advance(spec, problem, accounts, span), strict=True
        ):
            curves |= shared | {
                "regret": curves["loss"] - best[:, first : first + span.sizes.shape[1]]
            }
            if spec.evaluate and spec.evaluate.state == "drawn":
                state = state | evaluation.remember_drawn(cohort, account.state, curves, first)
            new, failed = account.enter(problem, state, curves, span.sizes)
            chunks, failures = chunks + new, failures + failed
        yield Progress(0.3 + 0.65 * accounts[0].tasks / tasks, chunks, failures)

    learned = {
        method.label: FAMILIES[method.type].conclude(problem, method, account.state)
        for method, account in zip(spec.methods, accounts, strict=True)
    }
    tests: list[dict[str, Tensor]] = [{} for _ in accounts]
    for index, method in enumerate(spec.methods) if spec.evaluate else ():
        scoring = evaluation.score(spec, cohort, method, learned[method.label])
        tests[index] = yield from _reporting(scoring, lambda _: 0.95)
    spread, chunks, outcomes = guarantees.spread(optimum), [], []
    for method, account, metrics in zip(spec.methods, accounts, tests, strict=True):
        notes = [list(cohort.notes) for _ in cohort.seeds]
        if spec.evaluate:
            metrics |= evaluation.transfer_bounds(spec, cohort, account.state)
            caveats = evaluation.transfer_notes(spec, cohort, metrics["test_loss_bound"])
            notes = [own + more for own, more in zip(notes, caveats, strict=True)]
        metrics["diameter"] = spread.diameter
        models = model_files(spec, cohort, method, learned[method.label])
        bounds, ends = _close(
            problem, method, account, whole.sizes, spread.radius, metrics, notes, models
        )
        chunks, outcomes = chunks + bounds, outcomes + ends
    yield Progress(1, chunks, outcomes)


def _face_adversary(
    spec: RegretSpec, adversary: Adversary, accounts: list[Account]
) -> Iterator[Progress]:
    assert spec.data.adversary
    problem, seeds, tasks = adversary.problem, adversary.seeds, spec.data.adversary.tasks
    methods = [method for method in spec.methods if isinstance(method, Fmrl | Baseline)]
    accounts[:] = accounts or [Account(m.label, seeds, adversary.start(m)) for m in methods]
    sizes = torch.full_like(problem.lipschitz, adversary.rows)[:, None].expand(-1, tasks)
    while (first := accounts[0].tasks) < tasks:
        last = min(tasks, first + 1 + 2000 // (adversary.rows * len(methods)))
        chunks: list[CurveChunk] = []
        failures: list[Outcome] = []
        for method, account in zip(methods, accounts, strict=True):
            state, pieces = account.state, []
            for task in range(first, last):
                state, piece = adversary.advance(method, state, task)
                pieces.append(piece)
            new, failed = account.enter(problem, state, join(pieces), sizes[:, first:last])
            chunks, failures = chunks + new, failures + failed
        yield Progress(0.99 * last / tasks, chunks, failures)
    # The optima lie in a ball of diameter D*, so on average within D*/2 of their mean.
    radius, chunks, outcomes = torch.full_like(problem.lipschitz, adversary.diameter / 2), [], []
    for method, account in zip(methods, accounts, strict=True):
        bounds, ends = _close(problem, method, account, sizes, radius, {}, [[] for _ in seeds], [])
        chunks, outcomes = chunks + bounds, outcomes + ends
    yield Progress(1, chunks, outcomes)


def _advance(
    spec: RegretSpec, problem: Problem, accounts: list[Account], span: Span
) -> list[tuple[State, Curves]]:
    results = {}
    for family in dict.fromkeys(FAMILIES[method.type] for method in spec.methods):
        members = [i for i, method in enumerate(spec.methods) if FAMILIES[method.type] is family]
        methods = [spec.methods[index] for index in members]
        states = [{k: v for k, v in accounts[i].state.items() if k[0] != "_"} for i in members]
        results.update(zip(members, family.advance(problem, methods, states, span), strict=True))
    return [results[index] for index in range(len(accounts))]


def _span_width(spec: RegretSpec, whole: Span, first: int) -> int:
    """As many tasks as keep a span's rows in memory and its parameters near the processor."""
    device, features = whole.optimum.device.type, whole.optimum.shape[-1]
    most = max(1, SPAN_PARAMETERS.get(device, 2**19) // whole.optimum[:, 0].numel())
    sizes = whole.sizes[:, first : first + most]
    if any(getattr(method, "learner", None) == "ftrl" for method in spec.methods):
        sizes = sizes * (1 + sizes // 8)
    numbers = sizes.sum(0).cumsum(0) * (features + 16)
    width = max(1, int((numbers <= SPAN_NUMBERS.get(device, 2**24)).sum()))
    left = whole.sizes.shape[1] - first
    return -(-left // -(-left // width))


def _fail_uncertified(accounts: list[Account], best: Tensor) -> list[Outcome]:
    unsolved = ~best.isfinite()
    return [
        outcome
        for seed in unsolved.any(1).nonzero()[:, 0].tolist()
        for account in accounts
        for outcome in account.fail(
            [seed], UNCERTIFIED.format(int(unsolved[seed].nonzero()[0]) + 1)
        )
    ]


def _close(
    problem: Problem,
    method: RegretMethod,
    account: Account,
    sizes: Tensor,
    radius: Tensor,
    metrics: dict[str, Tensor],
    notes: list[list[str]],
    models: list[bytes],
) -> tuple[list[CurveChunk], list[Outcome]]:
    """End a method's runs, adding Theorem 1's upper bound to those in which it applies."""
    metrics["lipschitz"] = problem.lipschitz
    if isinstance(method, Fmrl):
        metrics["doublings"] = account.state["doublings"]
    if not isinstance(method, Fmrl) or method.type != "fal":
        return [], account.close(metrics, notes, models)
    bound, obstacles = guarantees.upper_bound(problem, method, account.state, sizes, radius)
    for own, obstacle in zip(notes, obstacles, strict=True):
        if obstacle and method.growth == 1:
            own.append(f"Theorem 1's upper bound does not apply: {obstacle}.")
    outcomes = account.close(metrics, notes, models)
    finals = dict(
        zip(account.seeds, zip(obstacles, bound[:, -1].tolist(), strict=True), strict=True)
    )
    for outcome in outcomes:
        obstacle, value = finals[outcome.seed]
        if not obstacle and not outcome.error:
            outcome.metrics["upper_bound"] = value
    without = [index for index, obstacle in enumerate(obstacles) if obstacle]
    return account.chunks("upper_bound", bound, 0, without), outcomes


def _reporting(
    work: Generator[Any, None, Result], fraction: Any
) -> Generator[Progress, None, Result]:
    """Do some work, with an empty report wherever it pauses."""
    while True:
        try:
            yield Progress(fraction(next(work)))
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
