"""Models of tables: fitting them, predicting with them and explaining them.

Where to look:

    fitting.py        `ftml.fit`, and `validation.py` for its test on held-out tasks
    loading.py        `ftml.load`
    table.py          the methods that every model of a table has
    mixed_model.py    the model that `ftml.fit` gives, whose statistics are in `mixed/`
    linear_model.py   the model that an online method leaves
    formula.py        the sum by which both predict, which `fusion/` compiles for many rows
    estimators.py     `ftml.Regressor` and `ftml.Classifier`, for scikit-learn
    predictions.py    what `ftml predict` and the API answer

Importing this package loads none of them.
"""
