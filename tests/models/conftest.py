import datetime

import numpy as np
import polars as pl
import pytest

import ftml

SHOPS, DAYS = 42, 16


@pytest.fixture(scope="package")
def sales():
    """Shops that differ in level and in response to price. The last two are never trained on."""
    random = np.random.default_rng(0)
    shop = np.arange(SHOPS).repeat(DAYS)
    price, day = random.uniform(1000, 3000, len(shop)), random.integers(0, 300, len(shop))
    sky = random.choice(["rain", "sun", "fog"], len(shop))
    level, slope = random.normal(0, 100, SHOPS)[shop], random.normal(-0.05, 0.01, SHOPS)[shop]
    lift = level + slope * (price - 2000) + 30 * (sky == "sun") + random.normal(0, 3, len(shop))
    return pl.DataFrame(
        {
            "shop": [f"shop {index}" for index in shop],
            "price": price.round(2),
            "sky": sky,
            "day": [datetime.date(2024, 1, 1) + datetime.timedelta(int(d)) for d in day],
            "sold": (5000 + lift).round(1),
            "trade": np.array(["slow", "usual", "brisk"])[np.digitize(lift, [-50, 50])],
        }
    )


@pytest.fixture(scope="package")
def train(sales):
    """The model file of a method, trained on all but the last two shops."""
    files = {}

    def trained(loss="squared", method="auto", **more):
        if (key := (loss, str(method), str(more))) not in files:
            target, other = ("sold", "trade") if loss == "squared" else ("trade", "sold")
            data = {"task_column": "shop", "target_column": target, "drop_columns": [other]}
            if method == "auto" and not more:
                data["samples_per_task"] = 2  # Its mixed model is of all rows, whatever is played.
            spec = {"kind": "regret", "data": data | {"dataset": "sales"}, "loss": loss}
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("NUMBA_DISABLE_JIT", "1")  # So few rows do not repay compiling.
                report = ftml.run(spec | {"methods": [method]} | more, sales[: -2 * DAYS])
            files[key] = report.groups[0].outcomes[0].model
        return files[key]

    return trained


@pytest.fixture(scope="package")
def few(sales):
    return sales[-DAYS:].head(5)


@pytest.fixture(scope="package")
def rest(sales):
    return sales[5 - DAYS :]
