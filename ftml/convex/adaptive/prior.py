"""Across tasks: empirical Bayes for θ_t ~ N(φ, σ²Λ), z ~ N(θ_t x, σ²/h) and φ ~ N(origin, σ²τ I).

Given Λ and τ, φ has a Gaussian posterior and σ² a closed form. Λ is a scalar, plus a diagonal, plus
a full matrix. Each part climbs the marginal likelihood by a fixed-point step from B, the squared
posterior moves of the tasks that it accounts for, and C, their information. For the whole the step
is Λ C Λ = B: ARUBA's equation, with posterior means in place of the noisy optima. C is raised by
the sampling error of so few tasks, so a finer part grows only where the tasks show it.
"""

import math
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ftml.convex.adaptive.likelihood import Likelihood
from ftml.convex.adaptive.metric import balance, factor, inverse, spectrum, whiten
from ftml.convex.geometry import each
from ftml.convex.layout import CACHED_NUMBERS, at_once

FULL_MATRIX_FEATURES = 256
VAGUE = 1e4
WIDEST = 1e8


class Sketch(NamedTuple):
    """`kalman.sketch` by seed, output and task: x [S, K, T, n, d], z and the rest [S, K, T]."""

    x: Tensor
    z: Tensor
    rest: Tensor

    def widened(self, tasks: int, rows: int) -> "Sketch":
        """With room for more tasks, of up to so many rows."""
        more = max(0, min(rows, self.x.shape[4]) - self.x.shape[3])
        x, z = (pad(part, (0, 0, 0, more, 0, tasks)) for part in (self.x, self.z))
        return Sketch(x, z, pad(self.rest, (0, tasks)))

    def put(self, seed: Tensor, task: Tensor, x: Tensor, z: Tensor, rest: Tensor) -> None:
        self.x[seed, :, task, : x.shape[2]] = x
        self.z[seed, :, task, : z.shape[2]] = z
        self.rest[seed, :, task] = rest

    def pieces(self) -> list["Sketch"]:
        """Its tasks in groups that are small enough for all their products to stay in cache."""
        count = 1 + at_once(CACHED_NUMBERS // 8, self.x) // self.x[:, :, 0].numel()
        groups = zip(*(part.split(count, 2) for part in self), strict=True)
        return [Sketch(*(part.contiguous() for part in group)) for group in groups]


class Evidence(NamedTuple):
    """Sums over tasks. With V = I + X Λ Xᵀ, the first three are XᵀV⁻¹X, XᵀV⁻¹z and zᵀV⁻¹z.

    The first two are by output, and the rest are summed over outputs.
    """

    information: Tensor
    cross: Tensor
    square: Tensor
    moves: Tensor
    """B of the scalar and the diagonal part, by column [2, d]."""
    freedom: Tensor
    """C times those parts: the degrees of freedom that they spent [2, d]."""
    whole_moves: Tensor
    curvature: Tensor


class Prior(NamedTuple):
    """By seed. Covariances are over σ²."""

    shift: Tensor
    """φ − origin [K, d]."""
    doubt: Tensor
    """The covariance of φ [K, d, d]."""
    diagonals: Tensor
    """Λ's scalar and diagonal parts, by column [2, d]. An intercept has a scalar of its own."""
    full: Tensor
    reach: Tensor
    """τ."""
    variance: Tensor
    """σ², or 0 while no two targets differ."""

    @property
    def spread(self) -> Tensor:
        return self.full + torch.diag_embed(self.diagonals.sum(1))


class Setting(NamedTuple):
    likelihood: Likelihood
    intercept: bool
    unit: Tensor
    """The mean squared norm of a row, by seed."""
    rows: Tensor
    tasks: int

    @property
    def slopes(self) -> slice:
        return slice(-1 if self.intercept else None)


def initial_prior(setting: Setting, outputs: int, features: int) -> Prior:
    """Tasks differ from φ, and φ from the origin, by about as much as the noise."""
    unit = setting.unit
    scalar = (1 / unit)[:, None].repeat(1, features)
    return Prior(
        unit.new_zeros(len(unit), outputs, features),
        torch.diag_embed(_phi_variances(setting, 1 / unit, features)).repeat(1, outputs, 1, 1),
        torch.stack([scalar, scalar / 10], 1),
        unit.new_zeros(len(unit), features, features),
        1 / unit,
        torch.zeros_like(unit) if setting.likelihood.regression else torch.ones_like(unit),
    )


def weigh(sketch: Sketch, prior: Prior) -> Evidence:
    """The evidence of tasks that `prior` has not seen."""
    whitened = [_whitened(sketch, prior)]
    sums, (pulls, doubted) = _sums(whitened), _residuals(whitened, prior)
    return _evidence(sums, pulls, sums[0].sum(1) + doubted, prior)


def refit_to_tasks(
    sketch: Sketch, prior: Prior, setting: Setting, steps: int
) -> tuple[Prior, Evidence]:
    """Steps on all the tasks so far, discounting the freedom that φ takes from them (REML)."""
    rows = sketch.x.flatten(1, 3)
    weight, gram, pieces = _caution(prior, setting), rows.mT @ rows, sketch.pieces()
    for _ in range(steps):
        whitened = [_whitened(piece, prior) for piece in pieces]
        sums = _sums(whitened)
        fitted = _fit_phi(*sums, prior, setting)
        pulls, doubted = _residuals(whitened, fitted)
        evidence = _evidence(sums, pulls, sums[0].sum(1) - doubted, prior)
        after = _fit_spread(evidence, fitted, setting)

        # That step barely turns a full part of low rank. Parameter expansion does (Liu, Rubin and
        # Wu, 1998): a Gauss-Newton step for a matrix A in θ_t = φ + A (θ_t − φ).
        gradient = pulls.mT @ pulls / each(_unit_variance(after)) - weight * evidence.curvature
        hessian = weight * gram + torch.diag_embed(1 / prior.diagonals.sum(1))
        turn = torch.cholesky_solve(gradient, factor(hessian))
        turn.diagonal(dim1=1, dim2=2).add_(1)
        prior = after._replace(full=turn @ after.full @ turn.mT)
    return prior, evidence


def refit(evidence: Evidence, prior: Prior, setting: Setting) -> Prior:
    """φ and σ² given the evidence, then one step for τ and Λ."""
    return _fit_spread(evidence, _fit_phi(*evidence[:3], prior, setting), setting)


def _fit_spread(evidence: Evidence, prior: Prior, setting: Setting) -> Prior:
    """One step for τ and Λ, if the targets have varied yet."""
    known = prior.variance > 0
    spent = (
        1 - prior.doubt.diagonal(dim1=2, dim2=3).mean(1)[:, setting.slopes] / prior.reach[:, None]
    )
    size = prior.shift[..., setting.slopes].square().sum((1, 2)) / _unit_variance(prior)
    reach = (size + 1 / setting.unit) / (_copies(prior, setting) * spent.sum(1) + 1)
    diagonals, full = _fit_diagonals(evidence, prior, setting), _fit_full(evidence, prior, setting)
    return prior._replace(
        reach=torch.where(known, reach.minimum(WIDEST / setting.unit), prior.reach),
        diagonals=torch.where(each(known), diagonals, prior.diagonals),
        full=torch.where(each(known), full, prior.full),
    )


def _whitened(sketch: Sketch, prior: Prior) -> Sketch:
    """V^-½ X and V^-½ z of each task."""
    marginal = (sketch.x.flatten(1, 3) @ prior.spread).view_as(sketch.x) @ sketch.x.mT
    marginal.diagonal(dim1=3, dim2=4).add_(1)
    lower = factor(marginal)
    x, z = whiten(lower, sketch.x), whiten(lower, sketch.z)
    return Sketch(x.contiguous(), z.contiguous(), sketch.rest)


def _sums(whitened: list[Sketch]) -> tuple[Tensor, Tensor, Tensor]:
    """The first three sums of the evidence."""
    terms = []
    for x, z, rest in whitened:
        rows, square = x.flatten(2, 3), z.square().flatten(1).sum(1) + rest.sum((1, 2))
        terms.append((rows.mT @ rows, z.flatten(2, 3).mT @ rows, square))
    information, cross, square = (reduce(torch.add, column) for column in zip(*terms, strict=True))
    return information, cross.mT, square


def _residuals(whitened: list[Sketch], prior: Prior) -> tuple[Tensor, Tensor]:
    """Each r = XᵀV⁻¹(z − Xφ), and the share of E Σ r rᵀ that is due to doubt about φ."""
    pulls, doubted = [], torch.zeros_like(prior.full)
    for x, z, _ in whitened:
        rows = x.flatten(2, 3)
        errors = z - (prior.shift[:, :, None] @ rows.mT).view_as(z)
        pulls.append((errors.mT @ x).flatten(1, 3))
        overlap = (rows @ prior.doubt).view_as(x) @ x.mT
        doubted.baddbmm_(x.flatten(1, 3).mT, (overlap @ x).flatten(1, 3))
    return torch.cat(pulls, 1), doubted


def _evidence(
    sums: tuple[Tensor, Tensor, Tensor], pulls: Tensor, curvature: Tensor, prior: Prior
) -> Evidence:
    moves = pulls @ prior.spread
    return Evidence(
        *sums,
        prior.diagonals.square() * pulls.square().sum(1, keepdim=True),
        prior.diagonals * curvature.diagonal(dim1=1, dim2=2).clamp_min(0)[:, None],
        moves.mT @ moves,
        curvature,
    )


def _copies(prior: Prior, setting: Setting) -> int:
    """How many independent draws from Λ a task holds. Training may have seen only one class."""
    return max(1, prior.shift.shape[1] - setting.likelihood.redundant_scores)


def _free_share(prior: Prior, setting: Setting) -> float:
    return _copies(prior, setting) / prior.shift.shape[1]


def _caution(prior: Prior, setting: Setting) -> float:
    """The weight of C, raised most of the way to the edge of Marchenko and Pastur's law."""
    ratio = prior.shift.shape[2] / (setting.tasks * _copies(prior, setting))
    return _free_share(prior, setting) * (1 + 0.7 * (2 * math.sqrt(ratio) + ratio))


def _unit_variance(prior: Prior) -> Tensor:
    return torch.where(prior.variance > 0, prior.variance, 1.0)


def _phi_variances(setting: Setting, reach: Tensor, features: int) -> Tensor:
    variances = reach[:, None].repeat(1, features)
    if setting.intercept:
        variances[:, -1] = VAGUE if setting.likelihood.regression else 1.0
    return variances[:, None]


def _fit_phi(
    information: Tensor, cross: Tensor, square: Tensor, prior: Prior, setting: Setting
) -> Prior:
    variances = _phi_variances(setting, prior.reach, information.shape[-1])
    doubt = inverse(information + torch.diag_embed(1 / variances))
    shift, variance = doubt @ cross, prior.variance
    if setting.likelihood.regression:
        residual = (square - (shift * cross).sum((1, 2, 3))).maximum(square * 1e-10)
        variance = residual / (setting.rows - int(setting.intercept)).clamp_min(1)
    return prior._replace(shift=shift[..., 0], doubt=doubt, variance=variance)


def _fit_diagonals(evidence: Evidence, prior: Prior, setting: Setting) -> Tensor:
    """Fellner and Schall's step. A fraction of an imagined task keeps each part off zero."""
    copies, unit = _copies(prior, setting), setting.unit[:, None]
    moves, freedom = (
        evidence.moves / each(_unit_variance(prior)),
        evidence.freedom * _free_share(prior, setting),
    )
    for sums in (moves, freedom):
        sums[:, 0, setting.slopes] = sums[:, 0, setting.slopes].sum(1, keepdim=True)
    imagined = 0.5 / (setting.tasks * copies)
    scalar = (moves[:, 0] + imagined / unit) / (freedom[:, 0] + imagined)
    error = math.sqrt(2 / (setting.tasks * copies))
    diagonal = (moves[:, 1] + scalar / 10) / ((1 + error) * freedom[:, 1] + 1)
    return torch.stack([scalar, diagonal], 1).minimum(WIDEST / unit[:, None])


def _fit_full(evidence: Evidence, prior: Prior, setting: Setting) -> Tensor:
    """What Λ C Λ = B asks for beyond the diagonal parts, with one imagined task that agrees."""
    if prior.shift.shape[2] > FULL_MATRIX_FEATURES:
        return prior.full
    root = prior.diagonals.sum(1).sqrt()
    scale = root[:, :, None] * root[:, None]
    present = prior.spread / scale
    whole = balance(
        evidence.whole_moves / each(_unit_variance(prior)) / scale + present,
        _caution(prior, setting) * evidence.curvature * scale + inverse(present),
    )
    values, vectors = spectrum(whole)
    full = scale * ((vectors * (values - 1).clamp_min(0)[:, None]) @ vectors.mT)
    largest = full.diagonal(dim1=1, dim2=2).amax(1) * setting.unit
    return full / each((largest / WIDEST).clamp_min(1))
