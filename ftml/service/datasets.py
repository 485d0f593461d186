"""Uploaded data sets. A name keeps every content it has had, and means the latest."""

import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path

import sqlalchemy as sa
from pydantic import TypeAdapter
from sqlalchemy.exc import IntegrityError

from ftml.data.datasets import ReadOptions
from ftml.errors import InputError
from ftml.schemas import Dataset, DatasetVersion, Page, Person
from ftml.service import people
from ftml.service.context import Service
from ftml.service.db.database import now
from ftml.service.db.schema import Row, datasets, experiments, next_number
from ftml.service.errors import Conflict, NotFound
from ftml.service.queries import Name, PageQuery, cut_page, read_cursor
from ftml.service.store import dataset_key

_USERS = 5
_NAME = TypeAdapter[str](Name)
_NEXT_NUMBER = sa.select(next_number(datasets))
_OWNER = sa.select(datasets.c.owner).filter_by(name=sa.bindparam("name")).limit(1)
_NEWEST_FIRST = datasets.select().order_by(datasets.c.name, datasets.c.number.desc())


def add(
    service: Service,
    name: str,
    files: Sequence[Path],
    options: ReadOptions,
    by: Person = people.OPERATOR,
) -> Dataset:
    """Read and store the files as the newest version of the data set `name`."""
    from ftml.data.uploads import ingest  # Listing data sets needs no Polars.

    check_name(name)
    with service.database.read() as connection:
        _owner(connection, name, by)  # Before the files are read, which may take long.
    most = service.settings.upload_megabytes
    if sum(file.stat().st_size for file in files) > most * 10**6:
        raise InputError("file", f"is larger than the limit of {most:,} MB (FTML_UPLOAD_MEGABYTES)")
    with tempfile.TemporaryDirectory(prefix="ftml-") as folder:
        canonical = Path(folder, "dataset")
        info = ingest(files, canonical, options)
        key = dataset_key(info.hash)
        service.store.put(key, canonical)
        with service.database.write(alone=True) as connection:
            # Deleting another name for the same content may have just removed the file.
            if not service.store.exists(key):
                service.store.put(key, canonical)
            identity = {"name": name, "hash": info.hash}
            values = {
                "owner": _owner(connection, name, by),
                "size": info.size_bytes,
                "info": info.model_dump(mode="json"),
                "created_at": now(connection),
                "number": connection.scalar(_NEXT_NUMBER),
            }
            if not connection.execute(datasets.update().filter_by(**identity), values).rowcount:
                connection.execute(datasets.insert(), identity | values)
            return _describe(connection.execute(_NEWEST_FIRST.filter_by(name=name)).all())


def get(service: Service, name: str, content_hash: str | None = None) -> Dataset:
    """The newest version of a data set, or the one with this hash."""
    versions = _versions(service, name)
    for index, version in enumerate(versions):
        if content_hash in (None, version.hash):
            return _describe(versions, index)
    if versions:
        raise NotFound(f"version of {name!r} with the hash", content_hash)
    raise NotFound("data set", name)


def resolve(service: Service, name: str, content_hash: str | None) -> tuple[int, str]:
    """The id and the hash of the version that a spec means."""
    versions = _versions(service, name)
    if not versions:
        raise InputError("data.dataset", f"no data set is named {name!r}; upload it first")
    for version in versions:
        if content_hash in (None, version.hash):
            return version.id, version.hash
    raise InputError(
        "data.hash", f"{name!r} has never held this content; upload it, or drop `hash`"
    )


def page(service: Service, query: PageQuery) -> Page[Dataset]:
    """One page of the data sets, in order of name."""
    names = sa.select(datasets.c.name).distinct().order_by(datasets.c.name)
    if query.cursor:
        names = names.where(datasets.c.name > read_cursor(query.cursor, Name)[0])
    statement = _NEWEST_FIRST.where(datasets.c.name.in_(names.limit(query.limit + 1)))
    with service.database.read() as connection:
        groups = itertools.groupby(connection.execute(statement), key=lambda row: row.name)
        found = [_describe(list(versions)) for _, versions in groups]
    items, cursor = cut_page(found, query.limit, lambda dataset: (dataset.name,))
    return Page(items=list(items), next_cursor=cursor)


def delete(service: Service, name: str, by: Person = people.OPERATOR) -> None:
    """Remove every version of a name, unless an experiment has pinned one."""
    store = service.store

    def forget() -> Sequence[str]:
        with service.database.write(alone=True) as connection:
            _owner(connection, name, by)
            hashes = connection.scalars(sa.select(datasets.c.hash).filter_by(name=name)).all()
            connection.execute(datasets.delete().filter_by(name=name))
        return hashes

    try:
        hashes = service.database.making_room(forget)
    except IntegrityError:
        cause = f"{name!r} is used by the experiments {_users(service, name)}; delete those first"
        raise Conflict("", cause) from None
    if not hashes:
        raise NotFound("data set", name)
    for content_hash in hashes:
        with service.database.write(alone=True) as connection:
            if not connection.scalar(sa.select(sa.exists().where(datasets.c.hash == content_hash))):
                store.remove_dataset(content_hash)


def _owner(connection: sa.Connection, name: str, by: Person) -> str:
    """Whose the name is, or will be. It is refused if `by` may not change it."""
    owner = connection.scalar(_OWNER, {"name": name}) or by.name
    people.require_owner(by, owner, f"the data set {name!r}")
    return owner


def _users(service: Service, name: str) -> str:
    pinned = datasets.c.id.in_([experiments.c.dataset_id, experiments.c.test_dataset_id])
    users = sa.select(experiments.c.id, experiments.c.name).join(datasets, pinned)
    with service.database.read() as connection:
        found = connection.execute(users.where(datasets.c.name == name).limit(_USERS + 1)).all()
    named = [f"{user.name!r} ({user.id})" if user.name else user.id for user in found[:_USERS]]
    return ", ".join(named) + " and more" * (len(found) > _USERS)


def check_name(name: str) -> None:
    """Refuse a name that could not be shown, or used in a URL's path."""
    try:
        _NAME.validate_python(name)
    except ValueError:
        raise InputError("name", "must be 1 to 200 characters, and no control character") from None
    if name != name.strip() or {"", ".", ".."} & set(name.split("/")):
        raise InputError("name", "must not start or end with a space or a slash, or be . or ..")


def _versions(service: Service, name: str) -> Sequence[Row]:
    with service.database.read() as connection:
        return connection.execute(_NEWEST_FIRST.filter_by(name=name)).all()


def _describe(versions: Sequence[Row], index: int = 0) -> Dataset:
    return Dataset(
        **versions[index]._asdict(),
        earlier_hashes=[row.hash for row in versions[index + 1 :]],
        versions=[DatasetVersion(**row._asdict(), rows=row.info["rows"]) for row in versions],
    )
