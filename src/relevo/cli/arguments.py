"""Reading the command line. Only the chosen command's parser is built."""

import re
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from relevo.cli.command_table import CHAT, COMMANDS, FOLDER, GROUPS, JSON, Command
from relevo.domain.errors import UsageError
from relevo.domain.options import OPTIONS
from relevo.domain.text import line

_LITERAL = "\0"  # marks the words after `--`, which argparse's intermixed parsing would take for flags


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{line(message.replace(_LITERAL, ''))}. See: {self.prog} --help")


def parse(argv: Sequence[str]) -> Namespace:
    if argv and argv[0] == "help":
        argv = [*argv[1:2], "--help"]
    if not argv or argv[0].startswith("-"):
        parser = main_parser()
        arguments, rest = parser.parse_known_args(argv)
        if rest:
            typo = rest[0].startswith("-") and not COMMANDS.keys() & rest and _meant(rest[0], _flags(parser))
            fix = typo or "A command comes first. See: relevo --help"
            raise UsageError(f"{line(rest[0], 60)!r} is not an option here. {fix}")
        return arguments
    name, *words = argv
    if name not in COMMANDS:
        fix = _meant(name, COMMANDS, "relevo ") or 'To start work: relevo run "TEXT". For the commands: relevo --help'
        raise UsageError(f"There is no command {line(name, 60)!r}. {fix}")
    end = words.index("--") if "--" in words else len(words)
    parser = command_parser(name)
    arguments, rest = parser.parse_known_intermixed_args(words[:end] + [_LITERAL + each for each in words[end + 1 :]])
    if rest:
        word = rest[0].replace(_LITERAL, "")
        fix = _meant(word, _flags(parser)) or f"See: {parser.prog} --help"
        raise UsageError(f"{parser.prog} does not take {line(word, 60)!r}. {fix}")
    arguments.has_dash = "-" in words[:end]  # as a word of its own, which the joined TEXT no longer shows
    given = vars(arguments).items()
    return Namespace(**{key: value.replace(_LITERAL, "") if isinstance(value, str) else value for key, value in given})


def options(arguments: Namespace) -> dict[str, Any]:
    """The options of a run that were given as flags."""
    given = vars(arguments).items()
    return {name: value for name, value in given if name in OPTIONS and value not in (None, False)}


def usage(name: str) -> str:
    shapes = {None: "{}", "?": "[{}]", "*": "[{}...]", "+": "{}..."}
    positional = [how for flag, how in COMMANDS[name].arguments if not flag.startswith("-")]
    return " ".join(["relevo", name, *(shapes[how.get("nargs")].format(how["metavar"]) for how in positional)])


def main_parser() -> ArgumentParser:
    listing = "\n".join(f"  {name:<9}{command.about}" for name, command in COMMANDS.items())
    about = f"{CHAT.about}\n\ncommands:\n{listing}\n\nWith no command, it is a chat, and takes the options below."
    parser = _parser("relevo", "relevo [COMMAND] [options]", CHAT._replace(about=about))
    parser.add_argument("--version", action="store_const", dest="handler", const="version:version", help="print it")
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


def _flags(parser: ArgumentParser) -> list[str]:
    return re.findall(r"^  (--[\w-]+)", parser.format_help(), re.MULTILINE)


def _meant(word: str, known: Iterable[str], before: str = "") -> str | None:
    from difflib import get_close_matches

    names = {name.lstrip("-"): name for name in known}  # shared dashes would make any two flags look alike
    close = get_close_matches(word[:60].lower().lstrip("-").partition("=")[0], names, n=1, cutoff=0.65)
    return f"Did you mean: {before}{names[close[0]]}" if close else None
