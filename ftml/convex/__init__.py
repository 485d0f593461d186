"""Online convex meta-learning, and the classes from which a plug-in derives its own.

Where to look:

    evaluate.py       the loop that shows each row to a method and counts its loss
    methods/          the built-in methods; the paper's update is in `methods/fmrl.py`
    method.py         what a method is, for writing another
    losses.py         the losses; to add one, derive from `Loss`
    geometries.py     the sets that θ is kept in, with their projections
    learners.py       the learners that run within a task
    bounds.py         what the theorems say of a run
    solvers/          each task's best parameters in hindsight
    tasks/            generating tasks, and drawing them from a table
    engine/           running a whole spec, with its checkpoints and model files
    compile/          turning all of this from plain Python into machine code
"""

from ftml.convex import methods
from ftml.convex.geometries import Geometry
from ftml.convex.losses import Kinked, Loss
from ftml.convex.method import MetaLearner, Method
from ftml.convex.state import Curves, scratch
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
