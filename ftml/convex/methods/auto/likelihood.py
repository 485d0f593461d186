"""Each loss as `auto` sees it: near given scores, a row is a Gaussian observation of them."""

from ftml.convex import losses
from ftml.convex.arithmetic import Array, fill, sqrt, where
from ftml.convex.compile.lanes import fetch, put
from ftml.convex.state import Compilable, scratch

# No row asks for scores further than this from the present ones, however wrong they are.
LONGEST_STEP = 6.0
FLATTEST, KINK_ROUNDING, ABSOLUTE_ROUNDING = 1e-4, 0.25, 0.5


class Likelihood(Compilable):
    """A Newton step on the diagonal of the Hessian, which suits any smooth loss."""

    exact = False
    """Whether the observation is the same at any scores."""
    regression = False
    """Whether the scale of the noise is learned. Otherwise the loss is a log-likelihood."""

    def __init__(self, loss: losses.Loss, outputs: int) -> None:
        self.loss, self.hessian = loss, scratch(outputs, outputs)
        self.scores, self.slope, self.z, self.precision = (scratch(outputs) for _ in range(4))

    def observe(self, y: float, noise: float) -> None:
        """Set z and its precision h, so that h (scores − z) is the loss's slope at `scores`.

        `noise` is how far y is expected to lie from the scores, or 0 if that is unknown.
        """
        self.expand(y)
        for k in range(len(self.z)):
            least = max(abs(self.slope[k]) / LONGEST_STEP, FLATTEST)
            self.precision[k] = max(self.precision[k], least)
            self.z[k] = self.scores[k] - self.slope[k] / self.precision[k]

    def expand(self, y: float) -> None:
        """Set the slope, and the curvature as the precision."""
        self.loss.evaluate(self.scores, y, self.slope)
        self.loss.curvature(self.scores, y, self.hessian)
        for k in range(len(self.z)):
            self.precision[k] = self.hessian[k, k]

    def pull(self, y: float, b: Array) -> None:
        """Set b to minus the slope at the centre, where the row is then observed."""
        fill(self.scores, 0)
        self.observe(y, 0.0)
        for k in range(len(b)):
            b[k] = self.z[k] * self.precision[k]

    def run(self, row: int, scores: Array, y: Array, noise: Array, z: Array, h: Array) -> None:
        """As a kernel, it observes the examples of held-out tasks."""
        fetch(self.scores, scores, row)
        self.observe(y[row], noise[row])
        put(z, row, self.z)
        put(h, row, self.precision)


class Logit(Likelihood):
    """p (1 − p). For a softmax it is scaled as in LogitBoost, to be exact for even classes."""

    def expand(self, y: float) -> None:
        self.loss.evaluate(self.scores, y, self.slope)
        factor = len(self.z) / max(len(self.z) - self.loss.shifts, 1)
        for k in range(len(self.z)):
            self.precision[k] = factor * abs(self.slope[k]) * (1 - abs(self.slope[k]))


class Rounded(Likelihood):
    """√(u² + ρ²) for the |u| in a kink, with the curvature of the parabola that lies above it."""

    loss: losses.Kinked

    def expand(self, y: float) -> None:
        for k in range(len(self.z)):
            kink, low, high = self.loss.pieces(y, k)
            u = self.scores[k] - kink
            self.precision[k] = (high - low) / 2 / sqrt(u * u + KINK_ROUNDING * KINK_ROUNDING)
            self.slope[k] = (high + low) / 2 + u * self.precision[k]


class Gaussian(Likelihood):
    exact = regression = True

    def observe(self, y: float, noise: float) -> None:
        self.z[0], self.precision[0] = y, 1


class Huber(Likelihood):
    """The absolute loss, rounded within a part of the noise."""

    regression = True

    def observe(self, y: float, noise: float) -> None:
        error = max(abs(y - self.scores[0]), noise * ABSOLUTE_ROUNDING)
        self.z[0], self.precision[0] = y, where(noise > 0, max(noise / error, FLATTEST), 1)


def likelihood_of(loss: losses.Loss, outputs: int) -> Likelihood:
    known = {losses.Squared: Gaussian, losses.Absolute: Huber}
    known |= {losses.Logistic: Logit, losses.OneVersusAllLogistic: Logit}
    otherwise = Rounded if isinstance(loss, losses.Kinked) else Likelihood
    return known.get(type(loss), otherwise)(loss, outputs)
