"""The generated part of docs/cli.md. Run this file to write it again."""

from pathlib import Path

from relevo.cli.arguments import usage
from relevo.cli.command_table import CHAT, COMMANDS, GROUPS

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"
MARK = "<!-- The rest is generated: python tests/support/cli_reference.py -->"


def page():
    sections = [_command("chat", "relevo", CHAT._replace(about="chat; see [People in the loop](people.md#chat)"))]
    sections += [_command(name, usage(name), command) for name, command in COMMANDS.items()]
    shared = [f"### {title.capitalize()}\n\n{_table(arguments)}" for title, arguments in GROUPS.items()]
    written = PAGE.read_text().partition(MARK)[0]
    return "\n\n".join([written + MARK, "## Commands", *sections, "## Shared options", *shared]) + "\n"


def _command(name, shape, command):
    links = ", ".join(f"[{title}](#{title.replace(' ', '-')})" for title in command.groups)
    about = f"`{shape}`: {command.about}." + (f" Also takes: {links}." if links else "")
    return "\n\n".join(filter(None, [f"### {name}", about, _table(command.arguments)]))


def _table(arguments):
    rows = [
        f"| `{' '.join(filter(None, [name.startswith('-') and name, how.get('metavar')]))}` | {how['help']} |"
        for name, how in arguments
    ]
    return "\n".join(["| argument | meaning |", "| --- | --- |", *rows]) if rows else ""


if __name__ == "__main__":
    PAGE.write_text(page())
