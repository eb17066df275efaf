"""`babi migrate`: from SQLite to PostgreSQL."""

import sys
from typing import TYPE_CHECKING

import click

from babi_common.errors import InputError
from babi_common.text import count, printable
from babi_gateway.cli import FAILED
from babi_gateway.cli.store import with_store

if TYPE_CHECKING:
    from babi_common.session.store import Store
    from babi_common.session.transfer import Transfer


@click.command()
def migrate() -> None:
    """Copy sessions, runs and memory to PostgreSQL.

    They go from BABI_HOME, which keeps them too, to the database in the setting `database_url`.
    Nothing there is replaced, so it is safe to run again.
    """
    from babi_common.session.store import open_store
    from babi_common.session.transfer import transfer
    from babi_common.settings import load_settings

    settings = load_settings()
    if not settings.database_url:
        raise InputError("Set `database_url` in config.toml, or BABI_DATABASE_URL, first.")

    async def copy(target: "Store") -> tuple["Transfer", str]:
        async with open_store(settings.replace(database_url="")) as source:
            return await transfer(source, settings.home, target), target.database.location

    result, location = with_store(copy, settings)
    copied = ", ".join(count(number, kind) for kind, number in result.copied.items() if number)
    click.echo(printable(f"Copied {copied or 'nothing'} from {settings.home} to {location}."))
    if result.present:
        click.echo(f"Copied earlier: {result.present:,}.")
    for problem in result.problems:
        click.echo(printable(problem), err=True)
    if result.problems:
        sys.exit(FAILED)
