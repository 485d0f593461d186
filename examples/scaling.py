"""Fit and plot how regret scales with m and with D*. Writes two figures to the current folder."""

from pathlib import Path

import numpy as np

import ftml
from ftml import charts

THEORY = {"scaling-rows": 0.5, "scaling-diameter": 1.0}

for name, exponent in THEORY.items():
    report = ftml.run(Path(__file__).with_name(f"{name}.yaml"))
    (path,) = report.spec.sweep
    regret = report.frame().filter(metric="task_averaged_regret")
    print(f"{path} (theory: {exponent})")
    for (method,), rows in regret.group_by("method", maintain_order=True):
        slope, _ = np.polyfit(np.log(rows[path]), np.log(rows["mean"]), 1)
        print(f"  {method}: {slope:.2f}")
    charts.final(report.results(), style=charts.Style(scale="log")).save(f"{name}.svg")
