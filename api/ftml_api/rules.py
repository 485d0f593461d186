"""Who may use a route, which each route declares for itself with `allow`."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from fastapi import Depends, Request
from starlette.concurrency import run_in_threadpool

from ftml.schemas import Person, Role
from ftml.service import people
from ftml.service.errors import Forbidden
from ftml.specs.text import MAX_SPEC_BYTES
from ftml_api.dependencies import checked_experiment_id

Route = TypeVar("Route", bound=Callable[..., Any])
Who = Literal["read", "write", "owner", "admin"]

# These hold no data, and need neither a token nor a rule.
PUBLIC = re.compile(r"/(|docs|openapi\.json|healthz|readyz|session|(static|swagger)/.*)")
# As `body_bytes`: the server's FTML_UPLOAD_MEGABYTES.
UPLOAD = None

_ROLES: dict[Who, tuple[Role, ...]] = {
    "read": ("read", "write", "admin"),
    "write": ("write", "admin"),
    "owner": ("write", "admin"),
    "admin": ("admin",),
}


class Rule(NamedTuple):
    who: Who
    body_bytes: int | None


UNDECLARED = Rule("admin", MAX_SPEC_BYTES)


def allow(who: Who, body_bytes: int | None = MAX_SPEC_BYTES) -> Callable[[Route], Route]:
    """Declare the least role that may use a route, and the largest body that it takes.

    `owner` is an admin, or a writer who owns the experiment in the route's path.
    """

    def declare(route: Route) -> Route:
        vars(route)["rule"] = Rule(who, body_bytes)
        return route

    return declare


def of(route: object) -> Rule:
    """A route that declares no rule is for admins alone."""
    return getattr(route, "rule", UNDECLARED)


async def enforce(request: Request) -> None:
    """Every route's first dependency. Only a public path gets past the gate with no caller."""
    caller: Person | None = request.scope.get("caller")
    if caller is None or caller.role == "admin":
        return
    who = of(request.scope["endpoint"]).who
    if caller.role not in _ROLES[who]:
        needed = _ROLES[who][0]
        raise Forbidden("", f"this needs the role {needed}, and {caller.name} has {caller.role}")
    if who == "owner":
        id = await checked_experiment_id(request.path_params["experiment_id"])
        service = request.app.state.service
        await run_in_threadpool(people.require_own_experiment, service, caller, id)


async def _caller(request: Request) -> Person:
    caller: Person = request.scope["caller"]
    return caller


Caller = Annotated[Person, Depends(_caller)]
