"""`relevo tell` and `cancel`."""

from argparse import Namespace

from relevo.cli.output.printing import say_json, warn
from relevo.cli.piped import given_text
from relevo.cli.startup import anywhere
from relevo.domain.results import Result


async def tell(arguments: Namespace) -> int:
    text = given_text(arguments)
    async with anywhere(arguments) as relevo:
        found = await relevo.get(arguments.run)
        await found.tell(text, arguments.task)
        _confirm(await found.show(), f"{arguments.task} will read it before its next call.", arguments)
    return 0


async def cancel(arguments: Namespace) -> int:
    async with anywhere(arguments) as relevo:
        found = await relevo.get(arguments.run)
        await found.cancel(arguments.task)
        result = await found.show()
    task = next((task for task in result.tasks if task.name == arguments.task), None)
    what, status = (f"Task {task.name}", task.status) if task else (f"Run {found.id}", result.status)
    _confirm(result, f"{what} {'is cancelled' if status == 'cancelled' else f'had ended ({status})'}.", arguments)
    return 0


def _confirm(result: Result, what: str, arguments: Namespace) -> None:
    if arguments.json:
        say_json(result)
    warn(what)
