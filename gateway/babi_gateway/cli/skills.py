"""`babi skills`: list, show, add, update and remove skills."""

import json

import click

from babi_common.text import printable
from babi_gateway.cli.options import workspace_option, workspace_settings


@click.group(invoke_without_command=True)
@workspace_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_context
def skills(ctx: click.Context, workspace: str | None, as_json: bool) -> None:
    """List skills and where each came from; show, add, update or remove one."""
    ctx.default_map = {"list": {"as_json": as_json}}
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_, workspace=workspace, as_json=as_json)


@skills.command("list")
@workspace_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_(workspace: str | None, as_json: bool) -> None:
    """List skills, named agents, and files that cannot be used."""
    from babi_common.features.delegation import load_agents
    from babi_common.features.skills import load_skills

    settings = workspace_settings(workspace)
    catalog, agents = load_skills(settings), load_agents(settings)
    problems = catalog.problems + agents.problems
    rows = {
        kind: [
            {"name": i.name, "description": i.description, "source": i.source, "path": str(i.path)}
            for i in items
        ]
        for kind, items in (("skills", catalog.items), ("agents", agents.items))
    }
    if as_json:
        click.echo(json.dumps({**rows, "problems": problems}, indent=2))
        return
    _print_rows(rows["skills"])
    if not catalog.items:
        click.echo("No skills. Install some with `babi skills add FOLDER_OR_GIT_URL`.")
    if agents.items:
        click.secho("\nNamed agents", underline=True)
        _print_rows(rows["agents"])
    _print_problems(problems)


@skills.command()
@click.argument("name")
@workspace_option
def show(name: str, workspace: str | None) -> None:
    """Print a skill: its origin, the commands that it brings, and its text."""
    from babi_common.features.skills import load_skills

    skill = load_skills(workspace_settings(workspace)).find(name)
    lines = [f"{skill.name} ({skill.source}: {skill.path})", skill.description]
    lines += [f"Tool {command.name}: {command.command}" for command in skill.commands]
    click.echo(printable("\n".join([*lines, "", skill.body])))
    _print_problems([skill.problem] if skill.problem else [])


@skills.command()
@click.argument("source")
@click.option("--skill", "only", multiple=True, metavar="NAME", help="Only this one. Repeatable.")
@click.option("--force", is_flag=True, help="Replace a skill of the same name.")
def add(source: str, only: tuple[str, ...], force: bool) -> None:
    """Install the skills in a folder, a Markdown file or a git repository."""
    from babi_common.features.skills.install import add_skills

    added = add_skills(workspace_settings(None), source, only, force)
    for skill in added.items:
        click.echo(printable(f"Added {skill.name}: {skill.path}"))
    _print_problems(added.problems)


@skills.command()
@click.argument("names", nargs=-1)
@click.option("--force", is_flag=True, help="Also replace a skill that you have changed.")
@click.pass_context
def update(ctx: click.Context, names: tuple[str, ...], force: bool) -> None:
    """Install skills again from where they came: those named, or all."""
    from babi_common.features.skills.install import update_skills

    outcomes = []
    for done in update_skills(workspace_settings(None), names, force):
        outcomes.append(done.failed)
        line = printable(f"{done.name}: {done.outcome}")
        click.secho(line, fg="yellow" if done.failed else None, err=done.failed)
    if not outcomes:
        click.echo("No skills are installed.")
    ctx.exit(int(any(outcomes)))


@skills.command()
@click.argument("name")
def remove(name: str) -> None:
    """Delete an installed skill."""
    from babi_common.features.skills.install import remove_skill

    click.echo(printable(f"Removed {remove_skill(workspace_settings(None), name)}"))


def _print_rows(rows: list[dict[str, str]]) -> None:
    from babi_gateway.terminal.activity import dim, one_line

    for row in rows:
        name = click.style(printable(row["name"]), bold=True)
        origin = dim(f"{row['source']}: {row['path']}")
        click.echo(f"{name}  {origin}\n    {one_line(row['description'], 160)}")


def _print_problems(problems: list[str]) -> None:
    for problem in problems:
        click.secho(printable(f"Problem: {problem}"), fg="yellow", err=True)
