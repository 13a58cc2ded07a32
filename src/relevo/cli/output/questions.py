"""How a question is put to a person, and how their words are read."""

import re
from collections.abc import Iterable

from relevo.cli.output.printing import exact
from relevo.domain.results import Question

_WHOLE_NUMBER = re.compile(r"(?<![\w.])\d+(?!\w|\.\d)")


def text_of(question: Question) -> str:
    return exact(question.text) if question.kind == "approval" else question.text


def is_numbered(question: Question) -> bool:
    """Not where an option holds a number: among `2 workers` and `4 workers`, 2 must not pick the second."""
    plain = not any(_WHOLE_NUMBER.search(option) for option in question.options)
    return question.kind == "question" and bool(question.options) and plain


def listed_options(question: Question) -> list[str]:
    numbered = is_numbered(question)
    return [f"  {f'{number}.' if numbered else '-'} {option}" for number, option in enumerate(question.options, 1)]


def chosen(question: Question, words: str) -> str:
    numbers = {str(number): option for number, option in enumerate(question.options, 1)}
    return numbers.get(words.strip(), words) if is_numbered(question) else words


def with_commands(questions: Iterable[Question]) -> list[str]:
    """Each question, and the command that answers it."""
    lines = []
    for question in questions:
        lines.append(f"{question.task} asks: {text_of(question)}".replace("\n", "\n    "))
        if question.kind == "approval":
            lines += [f"  Allow it:  relevo answer {question.id} yes", f"  Refuse it: relevo answer {question.id} no"]
            if question.always:
                lines.append(f"  Allow each `{exact(question.always)}` in this run: relevo answer {question.id} always")
        else:
            lines += [*listed_options(question), f'  relevo answer {question.id} "TEXT"']
    return lines
