"""Parses a command line as applianctl does, without running the command."""

import click


def parse(command, words, parent=None):
    context = command.make_context(command.name, words, parent, **({} if parent else command.context_settings))
    if isinstance(command, click.Group):
        name, *rest = [*context.protected_args, *context.args]
        parse(command.commands[name], rest, context)
