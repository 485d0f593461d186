"""Named tokens, and who may change what."""

import hashlib
import re
import secrets

import sqlalchemy as sa

from ftml.errors import InputError
from ftml.schemas import ADMIN, NewPerson, Page, Person, Role
from ftml.service.context import Service
from ftml.service.db.database import now
from ftml.service.db.schema import KEPT, experiments, fold, people
from ftml.service.errors import Conflict, Forbidden, NotFound
from ftml.service.queries import Name, PageQuery, cut_page, read_cursor
from ftml.service.settings import NAMED_TOKEN

MAX_NAME_LENGTH = 64
# The holder of the server's own token.
OPERATOR = Person(name=ADMIN, role="admin")

_PEOPLE = sa.select(*people.c["name", "role", "created_at"])
_HOLDER = _PEOPLE.where(people.c.token_hash == sa.bindparam("hash"))
_OWNER = sa.select(experiments.c.owner).where(experiments.c.id == sa.bindparam("id"), KEPT)


def add(service: Service, name: str, role: Role = "write") -> NewPerson:
    """Make a token. What was stored under this name before is the new holder's."""
    _check_name(name)
    token = f"ftml_{secrets.token_hex(24)}"
    with service.database.write(alone=True) as connection:
        for taken in connection.scalars(sa.select(people.c.name)):
            if fold(taken) == fold(name):
                raise Conflict("name", f"{taken!r} has a token; remove it first to replace it")
        row = {"name": name, "role": role, "created_at": now(connection)}
        connection.execute(people.insert(), row | {"token_hash": _hash(token)})
    return NewPerson.model_validate(row | {"token": token})


def remove(service: Service, name: str) -> None:
    """Revoke a token. Its holder's experiments go on, and keep their owner's name."""
    if name == ADMIN:
        raise InputError("name", f"{ADMIN!r} holds the server's own token, which cannot be removed")

    def forget() -> int:
        with service.database.write() as connection:
            return connection.execute(people.delete().filter_by(name=name)).rowcount

    if not (name.isprintable() and service.database.making_room(forget)):
        raise NotFound("token named", name)


def page(service: Service, query: PageQuery) -> Page[Person]:
    statement = _PEOPLE.order_by(people.c.name).limit(query.limit + 1)
    if query.cursor:
        statement = statement.where(people.c.name > read_cursor(query.cursor, Name)[0])
    with service.database.read() as connection:
        found = [Person(**row._asdict()) for row in connection.execute(statement)]
    items, cursor = cut_page(found, query.limit, lambda person: (person.name,))
    return Page(items=list(items), next_cursor=cursor)


def holder(service: Service, token: str) -> Person | None:
    """The database is asked each time, so that a removal holds at once in every process."""
    if not re.fullmatch(NAMED_TOKEN, token):
        return None
    with service.database.read() as connection:
        row = connection.execute(_HOLDER, {"hash": _hash(token)}).first()
    return Person(**row._asdict()) if row else None


def require_owner(caller: Person, owner: str, thing: str) -> None:
    if caller.role != "admin" and caller.name != owner:
        raise Forbidden("", f"{thing} belongs to {owner}; only its owner or an admin may change it")


def require_own_experiment(service: Service, caller: Person, experiment_id: str) -> None:
    with service.database.read() as connection:
        owner = connection.scalar(_OWNER, {"id": experiment_id})
    if owner is None:
        raise NotFound("experiment", experiment_id)
    require_owner(caller, owner, f"experiment {experiment_id}")


def _hash(token: str) -> str:
    """A token is 192 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()


def _check_name(name: str) -> None:
    if not (name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH and name == name.strip()):
        raise InputError(
            "name", f"must be 1 to {MAX_NAME_LENGTH} printable characters, with no space at an end"
        )
    if fold(name) == ADMIN:
        raise InputError("name", f"{ADMIN!r} is the holder of the server's own token")
