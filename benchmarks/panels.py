"""`auto`'s errors and intervals on real grouped tables, beside mixed models and boosting.

The folder `panels` of the real data has the tables, a manifest of their columns, and the recorded
scores of six peers on these very splits: ridge, three linear mixed models, LightGBM and GPBoost. A
seventh, with splines and serial correlation, is fitted here.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import gpboost
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import qr
from scipy.special import expit
from sklearn.preprocessing import SplineTransformer
from statsmodels.regression.mixed_linear_model import MixedLM

import ftml
from benchmarks.harness import Measurement, real_data, report

Array = NDArray[Any]
Predictor = Callable[[Array, Array], Array]
"""From the indices of the examples and of the rows asked."""

SEEDS = range(3)
CASES = {"five": "five rows", "seen": "known tasks", "first": "first rows", "zero": "no rows"}


class Panel:
    def __init__(self, name: str, about: dict[str, Any]) -> None:
        frame = pd.read_csv(real_data() / "panels" / f"{name}.csv.gz")
        self.task, self.target, self.time = about["task"], about["target"], about["time"]
        self.frame = frame.dropna(subset=self.target).drop(columns=about["drop"])
        self.frame = self.frame.reset_index(drop=True)
        self.slopes, self.binary = about["slopes"], about["kind"] != "regression"
        y = self.frame[self.target]
        self.y = (y == y.max() if self.binary else y).to_numpy(float)

    def split(self, seed: int) -> tuple[Array, dict[str, tuple[Array, Array]]]:
        """The training rows, and each case's examples and scored rows.

        A quarter of the tasks are new, and give up to five rows as examples. A fifth of the rows
        of the others are kept out of training.
        """
        random, task = np.random.default_rng(seed), self.frame[self.task]
        sizes = task.map(task.value_counts())
        names = random.permutation(sorted(set(task[sizes > 1])))
        new, shots = task.isin(names[: -(-len(names) // 4)]), np.minimum(5, sizes // 2)
        rank = pd.Series(random.random(len(task))).groupby(task).rank()
        train, rest = ~new & (rank > sizes // 5), new & (rank > shots)
        cases = {"five": (new & ~rest, rest), "zero": (new & ~new, rest)}
        cases["seen"] = train, ~new & ~train
        if self.time:
            later = new & (self.frame[self.time].groupby(task).rank(method="first") > shots)
            cases["first"] = new & ~later, later
        found = {case: (np.flatnonzero(a), np.flatnonzero(b)) for case, (a, b) in cases.items()}
        return np.flatnonzero(train), found

    def error(self, rows: Array, guess: Array) -> float:
        y = self.y[rows]
        if self.binary:
            return float(-np.log(np.where(y, guess, 1 - guess).clip(1e-12)).mean())
        return float(np.sqrt(np.mean((y - guess) ** 2)))


def splines_and_serial_correlation(panel: Panel, train: Array) -> Predictor:
    """GPBoost: cubic splines, a random intercept, the manifest's slopes, and an AR(1) in time."""
    raw = panel.frame.drop(columns=[panel.task, panel.target])
    x = pd.get_dummies(raw, drop_first=True, prefix_sep="=").join(raw.isna().add_suffix("?"))
    x = (x := x.astype(float)).loc[:, x.iloc[train].std() > 0]
    x = ((x - x.iloc[train].mean()) / x.iloc[train].std()).fillna(0)
    z = np.c_[np.ones(len(x)), x[[c for c in x if c.split("=")[0] in panel.slopes]]]
    smooth = x.loc[:, x.iloc[train].nunique() >= 8].to_numpy()
    splines = SplineTransformer(n_knots=4, knots="quantile", extrapolation="linear")
    a = np.c_[x, splines.fit(smooth[train]).transform(smooth)] if smooth.size else x.to_numpy()
    a = a - a[train].mean(0)
    _, r, order = qr(a[train], mode="economic", pivoting=True)
    a = np.c_[z[:, 0], a[:, order[abs(r.diagonal()) > 1e-6]]]
    centre, unit = (0, 1) if panel.binary else (panel.y[train].mean(), panel.y[train].std())
    y, task = (panel.y - centre) / unit, pd.factorize(panel.frame[panel.task])[0]
    time = x[panel.time].to_numpy() if panel.time else np.zeros(len(y))
    serial = {"gp_coords": time[train], "cov_function": "exponential", "cluster_ids": task[train]}
    model = gpboost.GPModel(
        group_data=task[train],
        group_rand_coef_data=z[train, 1:],
        ind_effect_group_rand_coef=[1] * (z.shape[1] - 1),
        likelihood="bernoulli_logit" if panel.binary else "gaussian",
        matrix_inversion_method="cholesky",
        **(serial if panel.time else {}),
    )
    model.fit(y=y[train], X=a[train])
    fixed = a @ np.asarray(model.get_coef(), float).reshape(-1, a.shape[1])[0]
    count = (not panel.binary) + z.shape[1] + 2 * bool(panel.time)
    variances = list(np.asarray(model.get_cov_pars(), float).reshape(-1, count)[0])
    noise = 0.0 if panel.binary else variances.pop(0)
    size, reach = variances[-2:] if panel.time else (0, 1)
    nodes, weights = np.polynomial.hermite_e.hermegauss(21)

    def kernel(s: Array, t: Array) -> Array:
        serial = size * np.exp(-abs(time[s, None] - time[t]) / reach)
        return np.asarray(z[s] * variances[: z.shape[1]] @ z[t].T + serial)

    def predict(examples: Array, asked: Array) -> Array:
        """The BLUP, or for two classes the Laplace posterior by damped Newton steps."""
        result = np.empty(len(asked))
        for one in np.unique(task[asked]):
            s, at = examples[task[examples] == one], task[asked] == one
            own, cross, f = kernel(s, s), kernel(asked[at], s), np.zeros(len(s))
            for _ in range(12 if panel.binary else 1):
                p = expit(fixed[s] + f)
                spread = 1 / (p * (1 - p)) if panel.binary else np.full(len(s), noise)
                seen = f + (y[s] - p) * spread if panel.binary else y[s] - fixed[s]
                pull = np.linalg.solve(whole := own + np.diag(spread), seen)
                f += 0.7 * (own @ pull - f)
            mean = fixed[asked[at]] + cross @ pull
            if panel.binary:
                left = np.diag(
                    kernel(asked[at], asked[at]) - cross @ np.linalg.solve(whole, cross.T)
                )
                mean = expit(mean[:, None] + left[:, None] ** 0.5 * nodes) @ weights / weights.sum()
            result[at] = centre + unit * mean
        return result

    return predict


def measure(panel: Panel) -> dict[str, dict[str, float]]:
    """By case, the means over seeds of our error, the new peer's, and our intervals' coverage."""
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    loss = "logistic" if panel.binary else "squared"
    for seed in SEEDS:
        train, cases = panel.split(seed)
        roles = panel.task, panel.target, panel.time
        model = ftml.fit(panel.frame.iloc[train], *roles, loss=loss, assess=False)
        peer = splines_and_serial_correlation(panel, train)
        for case, (examples, asked) in cases.items():
            rows, y = panel.frame.iloc[asked].drop(columns=panel.target), panel.y[asked]
            own = model if case == "seen" else model.adapt(panel.frame.iloc[examples])
            guess = own.probabilities(rows)[:, -1] if panel.binary else own.predict(rows)
            found[case]["ours"].append(panel.error(asked, guess))
            found[case]["splines"].append(panel.error(asked, peer(examples, asked)))
            if not panel.binary:
                low, high = own.interval(rows, 0.9).T
                found[case]["covered"].append(np.mean((low <= y) & (y <= high)))
    return {case: {k: float(np.mean(v)) for k, v in own.items()} for case, own in found.items()}


def sleepstudy() -> Iterator[Measurement]:
    """The linear model's coefficients and variances, beside statsmodels' REML."""
    frame = pd.read_csv(real_data() / "panels/sleepstudy.csv.gz")
    model = ftml.fit(frame, "Subject", "Reaction", linear=True, assess=False)
    ours, x = model.mixed.explain(), np.c_[np.ones(len(frame)), frame["Days"]]
    peer = MixedLM(frame["Reaction"].to_numpy(), x, frame["Subject"], x).fit()
    names = "intercept", "slope", "intercepts' variance", "slopes' variance", "noise's variance"
    found = *ours.coefficient[0], *ours.spread[0] ** 2, ours.noise**2
    right = *peer.fe_params, *np.diag(peer.cov_re), peer.scale
    for name, own, other in zip(names, found, right, strict=True):
        yield Measurement(
            f"sleepstudy, {name}", own, other, "statsmodels", "", f"{own:.2f}, {other:.2f}"
        )


def cases(names: Sequence[str] = ()) -> Iterator[Measurement]:
    folder, ratios, covered = real_data() / "panels", defaultdict(list), defaultdict(list)
    manifest = json.loads((folder / "manifest.json").read_text())
    recorded = json.loads((folder / "peers.json").read_text())["scores"]
    for name in names or recorded:
        panel = Panel(name, manifest[name])
        for case, own in measure(panel).items():
            unit = "logloss" if panel.binary else "rmse"
            peers = {peer: float(np.mean(v)) for peer, v in recorded[name][case][unit].items()}
            best = min(peers, key=peers.__getitem__)
            beside = peers[best], own["splines"], min(peers[best], own["splines"])
            ratios[case].append(own["ours"] / np.array(beside))
            note = "Over the best peer {:.3f}, over splines {:.3f}".format(*ratios[case][-1])
            if "covered" in own:
                covered[case].append(own["covered"])
                note += f"; intervals hold {own['covered']:.1%}"
            yield Measurement(f"{name}, {CASES[case]}", own["ours"], peers[best], best, unit, note)
    for case, values in ratios.items():
        six, splines, seven = np.exp(np.log(values).mean(0))
        note = f"Over the best of six {six:.3f}, splines {splines:.3f}, all seven {seven:.3f}"
        if shares := covered[case]:
            note += f"; intervals hold {np.mean(shares):.1%}, and at least {min(shares):.1%}"
        yield Measurement(f"Geometric mean, {CASES[case]}", six, unit="×", note=note)


if __name__ == "__main__":
    report(chain(cases(sys.argv[1:]), sleepstudy()))
