"""Declaring a group of options once, for several commands."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import click

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


def make_option_group(
    group_name: str, options: Sequence[Decorator], build_group: Callable[..., Any]
) -> Decorator:
    """Return a decorator that adds `options` to a command.

    In their place, the command receives `build_group(**values)` as the argument `group_name`.
    """

    def add_options(command: Command) -> Command:
        for add_option in reversed(options):
            command = add_option(command)
        return command

    names = [str(option.name) for option in click.command()(add_options(lambda: None)).params]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run_command(**arguments: Any) -> None:
            values = {name: arguments.pop(name) for name in names}
            command(**{group_name: build_group(**values)}, **arguments)

        return add_options(run_command)

    return decorate
