"""Routes for named tokens."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel, ConfigDict

from ftml.schemas import NewPerson, Page, Person, Role
from ftml.service import people
from ftml.service.queries import Name, PageQuery
from ftml_api.dependencies import ServiceDep
from ftml_api.rules import Caller, allow

router = APIRouter(prefix="/v1", tags=["people"])


class Invitation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    role: Role = "write"


@router.get("/me")
@allow("read")
async def get_caller(caller: Caller) -> Person:
    """Whose token this request has."""
    return caller


@router.get("/tokens")
@allow("admin")
def list_tokens(service: ServiceDep, query: Annotated[PageQuery, Query()]) -> Page[Person]:
    """The holders of named tokens, by name."""
    return people.page(service, query)


@router.post("/tokens", status_code=201)
@allow("admin")
def add_token(service: ServiceDep, invitation: Invitation, response: Response) -> NewPerson:
    """Make a named token. This answer is the only place where it is shown."""
    response.headers["Cache-Control"] = "no-store"
    return people.add(service, invitation.name, invitation.role)


@router.delete("/tokens/{name:path}", status_code=204)
@allow("admin")
def remove_token(service: ServiceDep, name: Annotated[Name, Path()]) -> None:
    """Revoke a token at once. Its holder's experiments and data sets stay."""
    people.remove(service, name)
