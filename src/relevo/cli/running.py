"""The commands that start, continue and steer a run."""

from argparse import Namespace
from collections.abc import Awaitable, Callable

from relevo.api import Relevo, Run, inspection
from relevo.cli import ending, plain
from relevo.cli.arguments import options
from relevo.cli.board import Board
from relevo.cli.opening import anywhere, given_text
from relevo.cli.printing import say, say_json, warn
from relevo.domain.errors import UsageError
from relevo.domain.results import RUN_ACTIVE, RUN_ENDED, Result


async def run(arguments: Namespace) -> int:
    relevo, text = Relevo(workspace=arguments.folder, **options(arguments)), given_text(arguments)

    async def start() -> Run:
        for ignored in inspection.ignored(relevo):
            warn(f"relevo: {ignored}")
        return await relevo.start(
            text, plan=arguments.plan, session=arguments.session, key=arguments.key, detach=arguments.detach
        )

    return await _attend(relevo, start, arguments)


async def resume(arguments: Namespace) -> int:
    relevo = anywhere(arguments)

    async def start() -> Run:
        return await (await relevo.get(arguments.run)).resume(detach=arguments.detach, **options(arguments))

    return await _attend(relevo, start, arguments)


async def retry(arguments: Namespace) -> int:
    relevo = anywhere(arguments)

    async def start() -> Run:
        found = await relevo.get(arguments.run)
        return await found.retry(arguments.task, detach=arguments.detach, **options(arguments))

    return await _attend(relevo, start, arguments)


async def answer(arguments: Namespace) -> int:
    relevo, text = anywhere(arguments), given_text(arguments)
    return await _attend(relevo, lambda: relevo.answer(arguments.question, text, detach=arguments.detach), arguments)


async def wait(arguments: Namespace) -> int:
    relevo = anywhere(arguments)
    return await _attend(relevo, lambda: relevo.get(arguments.run), arguments, works=False)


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


async def _attend(relevo: Relevo, start: Callable[[], Awaitable[Run]], arguments: Namespace, works: bool = True) -> int:
    detach = getattr(arguments, "detach", False)
    if getattr(arguments, "queue", None) and not detach:
        raise UsageError("--queue names the workers for a detached run. Add --detach, or leave it out.")
    async with relevo:
        started = await start()
        board = Board(started, result := await started.show())
        if not works and result.notice:
            warn(result.notice)
        if not detach:
            result = await plain.follow(board, works=works)
        try:
            if arguments.json:
                say_json(result)
            elif detach and result.status not in RUN_ENDED:
                say(result.run_id)
            elif text := ending.delivered(result):
                say(text)
        finally:
            plain.close(result, changed=board.changed)
    return 130 if result.status in RUN_ACTIVE and not detach else ending.exit_status(result)


def _confirm(result: Result, what: str, arguments: Namespace) -> None:
    if arguments.json:
        say_json(result)
    warn(what)
