"""Reading the command line. Only the chosen command's parser is built."""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from typing import Any, NoReturn

from relevo.cli.commands import CHAT, COMMANDS, FOLDER, GROUPS, JSON, Command
from relevo.domain.errors import UsageError
from relevo.domain.options import Options
from relevo.domain.text import line

_LITERAL = "\0"  # marks the words after `--`, which argparse's intermixed parsing would take for flags


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{line(message.replace(_LITERAL, ''))}. See: {self.prog} --help")


def parse(argv: Sequence[str]) -> Namespace:
    if not argv or argv[0].startswith("-"):
        arguments, rest = main_parser().parse_known_args(argv)
        if rest:
            raise UsageError(f"{line(rest[0], 60)!r} is not an option here. A command comes first. See: relevo --help")
        return arguments
    name, *words = argv
    if name not in COMMANDS:
        raise UsageError(f"There is no command {line(name, 60)!r}. {_instead(name)}")
    end = words.index("--") if "--" in words else len(words)
    arguments = command_parser(name).parse_intermixed_args(words[:end] + [_LITERAL + each for each in words[end + 1 :]])
    given = vars(arguments).items()
    return Namespace(**{key: value.replace(_LITERAL, "") if isinstance(value, str) else value for key, value in given})


def options(arguments: Namespace) -> dict[str, Any]:
    """The options of a run that were given as flags."""
    given = vars(arguments).items()
    return {name: value for name, value in given if name in Options.__struct_fields__ and value not in (None, False)}


def usage(name: str) -> str:
    shapes = {None: "{}", "?": "[{}]", "*": "[{}...]", "+": "{}..."}
    positional = [how for flag, how in COMMANDS[name].arguments if not flag.startswith("-")]
    return " ".join(["relevo", name, *(shapes[how.get("nargs")].format(how["metavar"]) for how in positional)])


def main_parser() -> ArgumentParser:
    listing = "\n".join(f"  {name:<9}{command.about}" for name, command in COMMANDS.items())
    about = f"{CHAT.about}\n\ncommands:\n{listing}\n\nWith no command, it is a chat, and takes the options below."
    parser = _parser("relevo", "relevo [COMMAND] [options]", CHAT._replace(about=about))
    parser.add_argument("--version", action="store_const", dest="handler", const="main:version", help="print it")
    parser.set_defaults(handler=CHAT.handler)
    return parser


def command_parser(name: str) -> ArgumentParser:
    command = COMMANDS[name]
    parser = _parser(
        f"relevo {name}", f"{usage(name)} [options]", command._replace(arguments=(*command.arguments, JSON))
    )
    parser.set_defaults(handler=command.handler)
    return parser


def _parser(program: str, shape: str, command: Command) -> ArgumentParser:
    parser = _Parser(program, shape, command.about, formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False)
    for name, how in (*command.arguments, FOLDER):
        parser.add_argument(name, **how)
    for title in command.groups:
        group = parser.add_argument_group(title)
        for name, how in GROUPS[title]:
            group.add_argument(name, **how)
    return parser


def _instead(name: str) -> str:
    from difflib import get_close_matches

    if close := get_close_matches(name[:60].lower(), COMMANDS, n=1, cutoff=0.7):
        return f"Did you mean: relevo {close[0]}"
    return 'To start work: relevo run "TEXT". For the commands: relevo --help'
