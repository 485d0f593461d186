"""Independent statements of the maths: cvxpy for the optima, and a plain loop for the methods."""

import cvxpy as cp
import numpy as np
from scipy.special import kl_div, softmax, xlogy


def loss_and_slope(loss, z, y):
    """For one row: scores z [K] and the target as a class index or a number."""
    if loss == "logistic":
        total = np.logaddexp.reduce(z)
        return total - z[int(y)], np.exp(z - total) - np.eye(len(z))[int(y)]
    if loss == "squared":
        return (z[0] - y) ** 2 / 2, z - y
    if loss == "absolute":
        return abs(z[0] - y), np.sign(z - y)
    if loss == "linear":
        return z[0], np.ones(1)
    if loss == "poisson":
        mean = min(np.exp(z[0]), 10 * (1 + y))
        return kl_div(y, mean) + (mean - y) * (z[0] - np.log(mean)), np.array([mean - y])
    sign = 2 * np.eye(len(z))[int(y)] - 1
    if loss == "hinge":
        return np.maximum(0, 1 - sign * z).sum(), -sign * (sign * z < 1)
    assert loss == "ova_logistic", f"no oracle for {loss}"
    return np.logaddexp(0, -sign * z).sum(), -sign * np.exp(-np.logaddexp(0, sign * z))


def total_loss(loss, theta, x, y):
    return sum(
        loss_and_slope(loss, theta @ row, target)[0] for row, target in zip(x, y, strict=True)
    )


def expression(loss, theta, x, y):
    z = x @ theta.T
    if loss == "squared":
        return cp.sum_squares(z[:, 0] - y) / 2
    if loss == "absolute":
        return cp.norm1(z[:, 0] - y)
    if loss == "linear":
        return cp.sum(z)
    if loss == "poisson":
        beyond = cp.Variable(len(y), nonneg=True)
        rising = cp.sum(cp.exp(z[:, 0] - beyond)) + 10 * (1 + y) @ beyond
        return rising - y @ z[:, 0] + (xlogy(y, y) - y).sum()
    hot = np.eye(theta.shape[0])[y]
    if loss == "logistic":
        return cp.sum(cp.log_sum_exp(z, axis=1)) - cp.sum(cp.multiply(hot, z))
    margin = cp.multiply(2 * hot - 1, z)
    return cp.sum({"hinge": cp.pos(1 - margin), "ova_logistic": cp.logistic(-margin)}[loss])


def constraints(domain, radius, theta):
    if domain == "simplex":
        return [theta >= 0, cp.sum(theta) == 1]
    return [{"ball": cp.norm(theta, "fro"), "box": cp.abs(theta)}[domain] <= radius]


def solve(loss, domain, radius, outputs, x, y, phi=None, eta=None):
    """The minimum and a minimiser of the total loss, plus B(θ‖φ)/η if φ is given."""
    theta = cp.Variable((outputs, x.shape[1]))
    objective = expression(loss, theta, x, y)
    if phi is not None:
        entropic = domain == "simplex"
        divergence = cp.sum(cp.kl_div(theta, phi)) if entropic else cp.sum_squares(theta - phi) / 2
        objective += divergence / eta
    problem = cp.Problem(cp.Minimize(objective), constraints(domain, radius, theta))
    return problem.solve(cp.CLARABEL), theta.value


def least_norm(loss, domain, radius, outputs, x, y, most):
    """The least norm of any θ whose total loss is at most `most`."""
    theta = cp.Variable((outputs, x.shape[1]))
    limits = [*constraints(domain, radius, theta), expression(loss, theta, x, y) <= most]
    return cp.Problem(cp.Minimize(cp.norm(theta, "fro")), limits).solve(cp.CLARABEL)


def step(domain, radius, theta, move):
    if domain == "simplex":
        return softmax(np.log(theta) - move)
    if domain == "box":
        return np.clip(theta - move, -radius, radius)
    assert domain == "ball", f"no oracle for {domain}"
    return (theta - move) / max(1, np.linalg.norm(theta - move) / radius)


def distance(domain, theta, phi):
    if domain != "simplex":
        return np.linalg.norm(theta - phi)
    held = theta > 0
    return np.sqrt(max(0, 2 * (theta[held] * np.log(theta[held] / phi[held])).sum()))


def regrets(tasks, optima, loss, domain, radius, lipschitz, method):
    """Each task's regret, one row at a time, for `ogd` and `omd`."""
    kind, guess, size = method["type"], method.get("guess", 0.1), optima[0].size
    centre = np.full_like(optima[0], 1 / size if domain == "simplex" else 0)
    mixing = 1e-3 if domain == "simplex" else 0
    weights, phi, result = np.sqrt([len(y) for _, y in tasks]), centre, []
    if kind == "single_task":
        reach = {"ball": radius, "box": radius * size**0.5, "simplex": (2 * np.log(size)) ** 0.5}
        guess = reach[domain]
    if kind == "omniscient":
        phi = (1 - mixing) * np.average(optima, 0, weights) + mixing * centre
        guess = max(distance(domain, optimum, phi) for optimum in optima)
    for t, ((x, y), optimum) in enumerate(zip(tasks, optima, strict=True)):
        eta, theta, pushed, played, paid = guess / lipschitz / weights[t], phi, 0, [], 0
        for row, target in zip(x, y, strict=True):
            value, slope = loss_and_slope(loss, theta @ row, target)
            played.append(theta)
            paid, pushed = paid + value, pushed + np.outer(slope, row)
            if method["learner"] == "omd":
                theta = step(domain, radius, phi, eta * pushed)
            else:
                theta = step(domain, radius, theta, eta * np.outer(slope, row))
        result.append(paid - total_loss(loss, optimum, x, y))
        if kind not in ("single_task", "omniscient"):
            target = {"fli_last": theta, "fli_average": np.mean(played, 0)}.get(kind, optimum)
            guess *= method.get("growth", 2) if distance(domain, target, phi) > guess else 1
            share = 1 if kind == "strawman" else weights[t] / weights[: t + 1].sum()
            phi = phi + share * ((1 - mixing) * target + mixing * centre - phi)
    return np.array(result)
