"""The generated part of docs/cli.md. Run this file to write it again."""

from pathlib import Path

from relevo.cli.arguments import usage
from relevo.cli.command_table import CHAT, COMMANDS, GROUPS

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"
MARK = "<!-- The rest is generated: python tests/support/cli_reference.py -->"
IN_FULL = ("run", "serve")  # the other commands have few flags, which --help lists


def page():
    rows = [_row(usage(name), command) for name, command in COMMANDS.items()]
    chat = _row("relevo", CHAT._replace(about="[chat](people.md#chat)"))
    commands = "\n".join(["| command | does |", "| --- | --- |", chat, *rows])
    own = [f"### {name}\n\n{_table(_flags(COMMANDS[name]))}" for name in IN_FULL]
    shared = [_group(title, arguments) for title, arguments in GROUPS.items()]
    written = PAGE.read_text().partition(MARK)[0]
    return "\n\n".join([written + MARK, "## Commands", commands, *own, "## Shared options", *shared]) + "\n"


def _row(shape, command):
    return f"| `{shape}` | {command.about} |"


def _flags(command):
    return [(name, how) for name, how in command.arguments if name.startswith("-")]


def _group(title, arguments):
    takers = ", ".join(f"`{name}`" for name, command in COMMANDS.items() if title in command.groups)
    return f"### {title.capitalize()}\n\nFor {takers} and the chat.\n\n{_table(arguments)}"


def _table(arguments):
    rows = [f"| `{' '.join(filter(None, [name, how.get('metavar')]))}` | {how['help']} |" for name, how in arguments]
    return "\n".join(["| flag | meaning |", "| --- | --- |", *rows])


if __name__ == "__main__":
    PAGE.write_text(page())
