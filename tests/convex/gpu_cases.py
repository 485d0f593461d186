"""A kernel takes seconds to compile, so these are the fewest experiments in which every method,
learner, solver, loss and geometry has a part."""

from tests.convex.problems import synthetic_spec


def learning(kind, learner):
    return {"type": kind, "learner": learner}


def aruba(rate):
    return {"type": "aruba", "rate": rate}


# A loss, a domain, a method, and the kernels that no earlier case has covered.
CASES = [
    ("logistic", "ball", "fal", "Solving Evaluator"),
    ("logistic", "ball", learning("fal", "ftrl"), "Evaluator Adapter Scorer"),
    ("logistic", "ball", "auto", "Evaluator"),
    ("logistic", "ball", aruba("full"), "Evaluator"),
    ("hinge", "box", learning("fli_last", "ftrl"), "Evaluator"),
    ("ova_logistic", "ball", learning("omniscient", "omd"), "Foresight Evaluator"),
    ("linear", "simplex", "frozen_omniscient", "Solving Foresight Evaluator"),
    ("squared", "simplex", "maml", "Evaluator OwnAdapter"),
    ("absolute", "simplex", aruba("scalar"), "Evaluator"),
    ("squared", "box", aruba("per_entry"), "Evaluator"),
    ("poisson", "ball", "pooled", "Evaluator"),
    (None, "ball", "fal", "AgainstAdversary"),
    (None, "ball", learning("fal", "ftrl"), "AgainstLeaders"),
]


def spec_of(loss, domain, method, *shape, **more):
    spec = synthetic_spec([method], *shape, loss=loss, domain={"type": domain}, **more)
    return spec | ({"evaluate": {}} if loss else {"data": {"adversary": {"tasks": 2}}})
