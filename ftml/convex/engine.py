"""The evaluator: it draws tasks, lets each method play them, and only then counts the regret.

Seeds run in cohorts. A cohort's optima are solved first and shared by every method; its stream is
then played a span at a time, with a report and a possible checkpoint after each.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from ftml.convex import evaluation, guarantees, ledger
from ftml.convex.adversary import Adversary
from ftml.convex.cohorts import Cohort, first_cohort
from ftml.convex.families import FAMILIES
from ftml.convex.layout import even_slices
from ftml.convex.learned import model_files
from ftml.convex.ledger import Account
from ftml.convex.optima import Hindsight
from ftml.convex.problem import Curves, Problem, State, join
from ftml.convex.tasks import Span
from ftml.progress import Progress
from ftml.specs.regret import Baseline, Fmrl, RegretSpec

MAX_SEEDS = 256
SPAN_NUMBERS = {"cpu": 2**24, "cuda": 2**28}
SPAN_PARAMETERS = {"cpu": 2**20, "cuda": 2**25}
# The shares of a cohort's progress at which its optima are solved and its tasks are played.
SOLVED, PLAYED = 0.3, 0.95
UNCERTIFIED = "the best parameters in hindsight for task {} could not be solved to a certified gap"


@torch.inference_mode()
def run_regret(
    spec: RegretSpec, dataset: Path | None, device: str, checkpoint: bytes | None
) -> Iterator[Progress]:
    where = torch.device(device)
    done, accounts = ledger.load(checkpoint, where) if checkpoint else (0, [])
    while done < len(spec.seeds):
        seeds = list(accounts[0].seeds) if accounts else spec.seeds[done : done + MAX_SEEDS]
        if spec.data.adversary:
            steps = _face_adversary(spec, Adversary.of(spec, seeds, where), accounts)
        else:
            # A cohort that was begun keeps its seeds, whatever room this device has.
            cohort = first_cohort(spec, dataset, seeds, where, whole=bool(accounts))
            seeds, steps = cohort.seeds, _run_cohort(spec, cohort, accounts)
            del cohort
        for share in steps:
            fraction = (done + share * len(seeds)) / len(spec.seeds)
            position = (done + len(seeds), []) if share == 1 else (done, accounts)
            progress = ledger.report(fraction, accounts)
            yield replace(progress, checkpoint=partial(ledger.save, *position))
        done, accounts = done + len(seeds), []


def _run_cohort(spec: RegretSpec, cohort: Cohort, accounts: list[Account]) -> Iterator[float]:
    """Opens `accounts`, unless they come from a checkpoint. Yields the share done, ending at 1."""
    problem, tasks = cohort.problem, cohort.train.sizes.shape[1]

    def played() -> float:
        return SOLVED + (PLAYED - SOLVED) * accounts[0].tasks / tasks

    hindsight = Hindsight(problem, cohort.train, cohort.identity)
    for share in hindsight.solve():
        yield played() if accounts else SOLVED * share
    optimum, best = hindsight.optima()
    whole = Span(cohort.train, optimum)
    for method in spec.methods[len(accounts) :]:
        state = FAMILIES[method.type].start(problem, method, whole)
        accounts.append(Account(method.label, cohort.seeds, state))
        for seed, task in best.isnan().nonzero().tolist():
            accounts[-1].fail(cohort.seeds[seed], UNCERTIFIED.format(task + 1))

    while (first := accounts[0].tasks) < tasks:
        stop = first + _span_width(spec, whole, first)
        span, shared = whole.cut(first, stop), {}
        if spec.quadratic_growth:
            shared["quadratic_growth"] = guarantees.quadratic_growth(problem, span)
        for account, state, curves in _advance(spec, problem, accounts, span):
            curves |= shared | {"regret": curves["loss"] - best[:, first:stop]}
            if spec.evaluate and spec.evaluate.state == "drawn":
                evaluation.remember_drawn(cohort, account, curves)
            account.enter(problem, state, curves, span.sizes)
        yield played()

    # Nothing is entered until the last pause, so that a checkpoint at any of them repeats nothing.
    learned, scores = [], []
    for method, account in zip(spec.methods, accounts, strict=True):
        learned.append(FAMILIES[method.type].conclude(problem, method, account.state))
        scores.append(evaluation.Scores(spec, cohort))
        for _ in scores[-1].measure(method, learned[-1], account) if spec.evaluate else ():
            yield PLAYED
    spread = guarantees.spread(optimum)
    for method, account, state, score in zip(spec.methods, accounts, learned, scores, strict=True):
        for note in cohort.notes:
            account.note(note)
        account.add_metrics({"diameter": spread.diameter})
        score.enter(account)
        if spec.evaluate and isinstance(method, Fmrl | Baseline):
            guarantees.theorem_3(spec, cohort, method, account)
        guarantees.theorem_1(problem, method, account, whole.sizes, spread.radius)
        account.close(model_files(spec, cohort, method, state))
    yield 1


def _advance(
    spec: RegretSpec, problem: Problem, accounts: list[Account], span: Span
) -> Iterator[tuple[Account, State, Curves]]:
    """Each family plays the span once for all its methods."""
    families = defaultdict(list)
    for method, account in zip(spec.methods, accounts, strict=True):
        families[FAMILIES[method.type]].append((method, account))
    for family, members in families.items():
        methods, owners = zip(*members, strict=True)
        results = family.advance(problem, methods, [owner.state for owner in owners], span)
        for owner, (state, curves) in zip(owners, results, strict=True):
            yield owner, state, curves


def _span_width(spec: RegretSpec, whole: Span, first: int) -> int:
    """As many tasks as keep a span's rows in memory and its parameters near the processor."""
    device, features = "cpu" if whole.optimum.is_cpu else "cuda", whole.optimum.shape[-1]
    most = max(1, SPAN_PARAMETERS[device] // whole.optimum[:, 0].numel())
    sizes = whole.sizes[:, first : first + most]
    if any(getattr(method, "learner", None) == "ftrl" for method in spec.methods):
        sizes = sizes * (1 + sizes // 8)
    width = max(1, int((sizes.sum(0).cumsum(0) * (features + 16) <= SPAN_NUMBERS[device]).sum()))
    return int(even_slices(whole.sizes.shape[1] - first, width)[0].stop)


def _face_adversary(
    spec: RegretSpec, adversary: Adversary, accounts: list[Account]
) -> Iterator[float]:
    problem, tasks = adversary.problem, adversary.tasks
    methods = [method for method in spec.methods if isinstance(method, Fmrl | Baseline)]
    for method in methods[len(accounts) :]:
        accounts.append(Account(method.label, adversary.seeds, adversary.start(method)))
    sizes = torch.full_like(problem.lipschitz, adversary.rows)[:, None].expand(-1, tasks)
    while (first := accounts[0].tasks) < tasks:
        stop = min(tasks, first + 1 + 2000 // (adversary.rows * len(methods)))
        for method, account in zip(methods, accounts, strict=True):
            state, pieces = account.state, []
            for task in range(first, stop):
                state, piece = adversary.advance(method, state, task)
                pieces.append(piece)
            account.enter(problem, state, join(pieces), sizes[:, first:stop])
        yield PLAYED * stop / tasks
    # The optima lie in a ball of diameter D*, so on average within D*/2 of their mean.
    radius = torch.full_like(problem.lipschitz, adversary.diameter / 2)
    for method, account in zip(methods, accounts, strict=True):
        guarantees.theorem_1(problem, method, account, sizes, radius)
        account.close()
    yield 1
