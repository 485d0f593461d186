"""Online convex meta-learning, and the classes from which a plug-in derives its own."""

from ftml.convex import methods
from ftml.convex.geometries import Geometry
from ftml.convex.losses import Kinked, Loss
from ftml.convex.method import MetaLearner, Method
from ftml.convex.parts import Curves, scratch
from ftml.convex.tasks import synthetic
from ftml.convex.tasks.generators import Generator, Request

__all__ = [
    "Curves",
    "Generator",
    "Geometry",
    "Kinked",
    "Loss",
    "MetaLearner",
    "Method",
    "Request",
    "methods",
    "scratch",
    "synthetic",
]
