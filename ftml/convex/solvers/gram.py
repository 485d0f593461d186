"""Finding a smooth loss's leader on a ball from the rows' Gram matrix, while the rows are few."""

from ftml.convex.arithmetic import (
    Array,
    across,
    add,
    dot,
    each,
    everywhere,
    fill,
    flat,
    like,
    scores,
    sqrt,
    where,
)
from ftml.convex.compile.lanes import across_rows, block_size, get_row, set_row
from ftml.convex.problem import Problem
from ftml.convex.solvers.descent import LEADER_ERROR, SpectralDescent, copy_where
from ftml.convex.solvers.objective import Objective, Solver
from ftml.convex.state import scratch

MAX_ROWS, STEPS = 512, 20
# A step cuts the error by more than this, so the last may start this far above the tolerance.
LAST_STEP = 3


class GramDescent(Solver):
    """The leader is c·v with v = φ − η Σ α_i x_i, where α_i is row i's slope at the leader and c
    scales v into the ball. The scores of v need only the Gram matrix, so Barzilai–Borwein steps
    towards that fixed point cost rows² and not rows × features.

    They only propose a θ. `SpectralDescent` certifies it, or else goes on from there.
    """

    def __init__(self, problem: Problem, steps: int) -> None:
        outputs, features = problem.domain.shape
        self.descent = SpectralDescent(problem, steps)
        self.most = most = min(problem.longest, 2 * features + 16, MAX_ROWS)
        self.gram, self.by_output = scratch(most, most, by_rows=True), scratch(outputs, most)
        (
            self.alpha,
            self.squares,
            self.at_phi,
            self.at_v,
            self.moved,
            self.residuals,
            self.z,
            self.slopes,
        ) = (scratch(most, outputs, by_rows=True) for _ in range(8))

    def admit(self, o: Objective, x: Array, slope: Array) -> None:
        if o.rows > self.most:
            self.descent.admit(o, x, slope)
            return
        self.descent.stiffness = 0.0
        new, size = o.rows - 1, block_size(o.x)
        last, row = new // size, new % size
        if size > 1 and row == 0:
            fill(self.gram[last], 0)
            fill(self.alpha[last], 0)
            fill(self.squares[last], 0)
            fill(self.at_phi[last], 0)
        for block in range(last + 1):
            self.gram[block, new] = dot(o.x[block], x)
        for i in range(new):
            set_row(self.gram[last], i, row, get_row(self.gram[i // size], new, i % size))
        for k in range(len(slope)):
            set_row(self.alpha[last], k, row, slope[k])
            set_row(self.squares[last], k, row, get_row(self.gram[last], new, row))
            set_row(self.at_phi[last], k, row, dot(o.phi[k], x))

    def solve(self, o: Objective) -> bool:
        if o.rows <= self.most:
            found = self.iterate(o)
            for block in range(o.blocks()):
                o.include(block, self.alpha[block])
            o.linearise()
            copy_where(found, o.theta, o.best)
        return self.descent.solve(o)

    def iterate(self, o: Objective) -> bool:
        """Move α towards the slopes that it leads to, and say whether it has come to rest."""
        rows, blocks, size = o.rows, o.blocks(), block_size(o.x)
        alpha, z, slopes = flat(self.alpha[:blocks]), flat(self.z), flat(self.slopes)
        at_phi, at_v, moved = flat(self.at_phi), flat(self.at_v), flat(self.moved)
        squares, residuals = flat(self.squares), flat(self.residuals)
        eta, radius, start = like(o.phi, o.eta), like(o.phi, o.domain.reach), dot(o.phi, o.phi)
        allowed = LEADER_ERROR * radius if o.single else sqrt(2 * o.eta * o.tolerance * o.scale)
        share, done = like(o.phi, 1), start < 0
        for step in range(STEPS):
            for k in range(len(self.by_output)):
                for i in each(rows):
                    self.by_output[k, i] = get_row(self.alpha[i // size], k, i % size)
            for block in range(blocks):
                scores(self.z[block], self.by_output, self.gram[block][:rows])
            pull = before = after = error = like(o.x, 0)
            for j in each(len(alpha)):
                score = at_phi[j] - eta * z[j]
                moved[j], at_v[j] = score - at_v[j], score
                pull += alpha[j] * (at_phi[j] + score)
            length = start - eta * across_rows(o.phi, across(pull))
            shrink = radius / sqrt(max(length, radius * radius))
            for j in each(len(alpha)):
                z[j] = shrink * at_v[j]
            for block in range(blocks):
                o.loss.evaluate(self.z[block], o.y[block], self.slopes[block])
            for j in each(len(alpha)):
                before += residuals[j] * moved[j]
                residuals[j] = slopes[j] - alpha[j]
                after += residuals[j] * moved[j]
                error += squares[j] * residuals[j] * residuals[j]
            left = across_rows(o.phi, across(after)) / across_rows(o.phi, across(before))
            share = where((left < 1) & (step > 0), min(share / (1 - left), like(o.phi, 1)), share)
            add(alpha, where(done, 0, share), residuals)
            done |= shrink * eta * sqrt(across_rows(o.phi, across(error))) <= LAST_STEP * allowed
            if everywhere(done):
                break
        return done
