"""Write invented weekly sales of 40 shops to the current folder, to try `ftml fit` on.

sales.csv has 26 weeks of each shop. new-shop.csv has the first four weeks of one more, and
next-weeks.csv has the prices that it and one of the others plan for the weeks to come.
"""

import numpy as np
import polars as pl

SHOPS, WEEKS = 41, 28

random = np.random.default_rng(0)
size = SHOPS, WEEKS
price = random.uniform(5, 15, size).round(2)
promotion = random.random(size) < 0.25
level, response = random.normal(300, 50, (SHOPS, 1)), random.normal(-8, 2, (SHOPS, 1))
drift = random.normal(0.5, 3, size).cumsum(1)
sold = level + response * (price - 10) + 30 * promotion + drift + random.normal(0, 6, size)

shop, week = np.indices(size).reshape(2, -1) + 1
table = pl.DataFrame(
    {
        "shop": [f"shop {number}" for number in shop],
        "week": week,
        "price": price.ravel(),
        "promotion": np.where(promotion.ravel(), "yes", "no"),
        "sold": sold.ravel().round(1),
    }
)
new = shop == SHOPS
table.filter(~new & (week <= 26)).write_csv("sales.csv")
table.filter(new & (week <= 4)).write_csv("new-shop.csv")
planned = ((shop == 1) & (week > 26)) | (new & np.isin(week, [5, 6, 20]))
table.filter(planned).drop("sold").write_csv("next-weeks.csv")
