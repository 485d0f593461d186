"""Finding a smooth loss's leader on a ball from the rows' Gram matrix, while the rows are few."""

from ftml.convex import arithmetic
from ftml.convex.arithmetic import Array, across, dot, each, fill, flat, like, scores, sqrt, where
from ftml.convex.compile.lanes import across_rows, block_size, get_row, set_row
from ftml.convex.problem import Problem
from ftml.convex.solvers.gradient import LEADER_ERROR, SpectralDescent, copy_where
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
        self.alpha, self.at_phi, self.z = (scratch(most, outputs, by_rows=True) for _ in range(3))
        self.slopes, self.residuals = (scratch(most, outputs, by_rows=True) for _ in range(2))
        self.squares, self.last_z = (scratch(most, outputs, by_rows=True) for _ in range(2))

    def admit(self, o: Objective, x: Array, slope: Array) -> None:
        if o.rows > self.most:
            self.descent.admit(o, x, slope)
            return
        self.descent.stiffness, new, size = 0.0, o.rows - 1, block_size(o.x)
        last, row = new // size, new % size
        if size > 1 and row == 0:
            for array in (self.gram, self.alpha, self.squares, self.at_phi):
                fill(array[last], 0)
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
        alpha, z, last_z = flat(self.alpha[: o.blocks()]), flat(self.z), flat(self.last_z)
        slopes, residuals, squares = flat(self.slopes), flat(self.residuals), flat(self.squares)
        allowed = sqrt(2 * o.eta * o.tolerance * o.scale)
        allowed = LAST_STEP * (LEADER_ERROR * o.domain.reach if o.single else allowed)
        start, share, done = dot(o.phi, o.phi), like(o.phi, 1), o.eta < 0
        for step in range(STEPS):
            shrink = self.evaluate(o, start)
            before = after = error = like(z, 0)
            for j in each(len(alpha)):
                residual, moved = slopes[j] - alpha[j], z[j] - last_z[j]
                before, after = before + residuals[j] * moved, after + residual * moved
                error += squares[j] * residual * residual
                residuals[j], last_z[j] = residual, z[j]
            # The share of the residual that the last step left, in the direction that it took.
            left = across_rows(o.phi, across(after)) / across_rows(o.phi, across(before))
            share = where((left < 1) & (step > 0), min(share / (1 - left), like(o.phi, 1)), share)
            arithmetic.add(alpha, where(done, 0, share), residuals)
            done |= shrink * o.eta * sqrt(across_rows(o.phi, across(error))) <= allowed
            if arithmetic.everywhere(done):
                break
        return done

    def evaluate(self, o: Objective, start: float) -> float:
        """Set the `slopes` at c·v, and return c. `start` is ‖φ‖²."""
        rows, blocks, size = o.rows, o.blocks(), block_size(o.x)
        for k in range(len(self.by_output)):
            for i in each(rows):
                self.by_output[k, i] = get_row(self.alpha[i // size], k, i % size)
        for block in range(blocks):
            scores(self.z[block], self.by_output, self.gram[block][:rows])
        z, alpha, at_phi = flat(self.z[:blocks]), flat(self.alpha), flat(self.at_phi)
        eta, radius, pull = like(o.phi, o.eta), like(o.phi, o.domain.reach), like(z, 0)
        for j in each(len(z)):
            z[j] = at_phi[j] - eta * z[j]
            pull += alpha[j] * (at_phi[j] + z[j])
        shrink = radius / sqrt(max(start - eta * across_rows(o.phi, across(pull)), radius * radius))
        arithmetic.scale(z, shrink)
        for block in range(blocks):
            o.loss.evaluate(self.z[block], o.y[block], self.slopes[block])
        return shrink
