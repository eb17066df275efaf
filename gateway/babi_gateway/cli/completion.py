"""`babi completion`: tab completion for a shell."""

import os
from pathlib import Path

import click

SHELLS = ("bash", "zsh", "fish")
# Out of the box, zsh has its completion system off.
_ZSH_START = "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i; }"


@click.command()
@click.argument("shell", type=click.Choice(SHELLS, case_sensitive=False), required=False)
def completion(shell: str | None) -> None:
    """Print the script that completes babi in a shell.

    \b
    bash:  echo 'eval "$(babi completion bash)"' >> ~/.bashrc
    zsh:   echo 'eval "$(babi completion zsh)"' >> ~/.zshrc
    fish:  babi completion fish > ~/.config/fish/completions/babi.fish
    """
    from click.shell_completion import get_completion_class

    kind = get_completion_class(shell or Path(os.environ.get("SHELL", "")).name)
    if kind is None:
        raise click.UsageError(f"Name the shell: {', '.join(SHELLS)}.")
    root = click.get_current_context().find_root().command
    script = kind(root, {}, "babi", "_BABI_COMPLETE").source()
    click.echo(script.replace("    compdef ", f"    {_ZSH_START}\n    compdef "))
