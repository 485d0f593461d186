"""Generated tasks whose hindsight optima have a chosen diameter.

Sampling labels from a parameter would not do: with few rows the optimum fits the noise, wherever
the parameter lay. So the optimum is planted. One small template task U [m, k] is solved on the
ball, giving W and its slopes A. Task t has rows U Q_t + N_t, where Q_t [k, d] has orthonormal rows
and the noise satisfies N_t Q_tᵀ = 0 and A N_t = 0. At W Q_t the noise then changes neither a score
nor the total gradient, so that point is the optimum. Each Q_t leans from a common Q by one angle.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ftml.convex.geometry import Ball, each, norm
from ftml.convex.losses import LOSSES
from ftml.convex.solvers import Objective, minimise
from ftml.specs.regret import RegretSpec

# Tasks are drawn this many numbers at a time. Changing it changes the tasks that a seed gets.
DRAWN_NUMBERS = 2**19


def generate(spec: RegretSpec, seed: int, copies: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """x [T, copies, m, d] and y [T, copies, m]: each task drawn `copies` times. ‖x‖ ≤ 1."""
    settings, rows = spec.data.synthetic, spec.data.samples_per_task
    assert settings and rows
    random = torch.Generator().manual_seed(seed)
    x = torch.empty(settings.tasks, copies, rows, settings.features, dtype=dtype)
    if spec.domain.type == "simplex":
        return _experts(x, settings.diameter, random)

    template, y, optimum, slopes = _template(spec, random)
    rank, features = template.shape[1], settings.features
    common = torch.linalg.qr(_normal(random, features, rank)).Q.mT
    sine = min(1, settings.diameter / 2 / max(float(norm(optimum)), 1e-300))
    u, s, _ = torch.linalg.svd(slopes.mT, full_matrices=False)
    spanned, template = u[:, s > 1e-9 * s[0]].to(dtype), template.to(dtype)
    room = (1 - template.square().sum(1)).sqrt()
    for index, part in enumerate(x.split(2 + DRAWN_NUMBERS // x[0].numel())):
        lean = _normal(random, len(part), rank, features)
        if index == 0 and len(part) > 1:
            lean[1] = -lean[0]  # Two opposite tasks make the diameter exact.
        lean = lean - lean @ common.mT @ common
        lean = torch.linalg.solve_triangular(
            torch.linalg.cholesky(lean @ lean.mT), lean, upper=False
        )
        frame = (math.sqrt(1 - sine**2) * common + sine * lean).to(dtype)[:, None]
        noise = torch.randn(part.shape, generator=random).to(dtype)
        noise -= noise @ frame.mT @ frame
        noise -= spanned @ (spanned.mT @ noise)
        longest = (torch.linalg.vector_norm(noise, dim=-1) / room).amax(-1)
        # With as many constraints as rows, what is left of the noise is only rounding.
        torch.addcmul(
            template @ frame, noise, each(torch.where(longest > 1e-3, 1 / longest, 0)), out=part
        )
    return x, y.to(dtype if y.is_floating_point() else None).expand(x.shape[:3])


def _template(spec: RegretSpec, random: torch.Generator) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A task's rows [m, k] and targets, its optimum, which is on the surface, and its slopes."""
    settings, rows, radius = spec.data.synthetic, spec.data.samples_per_task, spec.domain.radius
    assert settings and rows and radius and spec.loss
    signal = 0.5 / max(radius, 1)
    if spec.classifies:
        outputs, rank = settings.classes, min(settings.classes - 1, settings.features // 2)
        y = torch.arange(rows) % outputs
        draw = _normal(random, outputs, rank)
        corners = torch.linalg.qr(draw - draw.mean(0)).Q
        x = corners[y] + _normal(random, rows, rank) * 0.3 * math.sqrt(1 / outputs)
        x = signal * x / torch.linalg.vector_norm(x, dim=1, keepdim=True)
        targets = one_hot(y, outputs).mT.double()
    else:
        outputs, rank = 1, 1
        size, excess = 0.5 + torch.rand(2, rows, generator=random, dtype=torch.float64) / 2
        x = (0.5 * size * (1 if spec.loss == "linear" else (-1) ** torch.arange(rows)))[:, None]
        y = 3 * excess * radius * x[:, 0]
        targets = y[None]
    loss, ball = LOSSES[spec.loss], Ball((outputs, rank), radius)
    optimum = minimise(Objective(loss, ball, x[None], targets[None, None], x.new_ones(1, 1, rows)))
    return x, y, optimum[0, 0], loss.slope(optimum[0, 0] @ x.mT, targets)


def _experts(x: Tensor, share: float, random: torch.Generator) -> tuple[Tensor, Tensor]:
    """Costs uniform on [0, 1]. The cheapest column of each task goes to one of a few experts.

    For the regression losses the columns are forecasts, and that expert's is right.
    """
    tasks, _, _, experts = x.shape
    x.uniform_(generator=random)
    best = torch.randint(max(1, round(share * experts)), (tasks, 1, 1, 1), generator=random)
    best, cheapest = (
        index.expand(*x.shape[:3], 1) for index in (best, x.sum(2, True).argmin(3, True))
    )
    y, displaced = x.gather(3, cheapest), x.gather(3, best)
    return x.scatter_(3, cheapest, displaced).scatter_(3, best, y), y[..., 0]


def _normal(random: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=random).double()
