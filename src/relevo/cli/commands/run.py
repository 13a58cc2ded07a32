"""`relevo run`, and the commands that stay with a run as it does: `resume`, `retry`, `answer` and `wait`."""

import sys
from argparse import Namespace
from collections.abc import Awaitable, Callable

from relevo.api import Relevo, Run
from relevo.cli.arguments import options
from relevo.cli.output import closing_lines, progress, questions
from relevo.cli.output.board import Board
from relevo.cli.output.printing import say, say_json, warn
from relevo.cli.output.stream import Stream
from relevo.cli.piped import given_text, request_text
from relevo.cli.startup import anywhere, follow_up, has_screen, here, is_terminal, to_look_at
from relevo.domain.errors import UsageError
from relevo.domain.lifecycle import RUN_ACTIVE, RUN_ENDED

Start = Callable[[Relevo], Awaitable[Run]]


async def run(arguments: Namespace) -> int:
    text = request_text(arguments)
    given = {name: getattr(arguments, name) for name in ("plan", "attach", "session", "key", "detach")}

    async def start(relevo: Relevo) -> Run:
        return await relevo.start(text, **given, **await follow_up(relevo, arguments))

    return await _attend(start, arguments, new=True)


async def resume(arguments: Namespace) -> int:
    async def start(relevo: Relevo) -> Run:
        found = await relevo.get(arguments.run)
        ended = await found.show() if (await found.standing()).status in RUN_ENDED else None
        await found.resume(detach=arguments.detach, **options(arguments))
        if ended and ended.gaps and not [event async for event in found.events(ended.last_event, follow=False)]:
            warn("Nothing was resumed: what is left of this run needs `retry`, a higher limit or a follow-up.")
        return found

    return await _attend(start, arguments)


async def retry(arguments: Namespace) -> int:
    async def start(relevo: Relevo) -> Run:
        found = await relevo.get(arguments.run)
        return await found.retry(arguments.task, detach=arguments.detach, **options(arguments))

    return await _attend(start, arguments)


async def answer(arguments: Namespace) -> int:
    text = given_text(arguments)

    async def start(relevo: Relevo) -> Run:
        asked = await relevo.question(arguments.question)
        found = await relevo.answer(asked.id, questions.chosen(asked, text), detach=True)
        try:
            return found if arguments.detach else await found.resume()
        except UsageError as error:
            queued = (await found.show()).queue is not None
            then = "Its workers go on: relevo wait" if queued else "Then: relevo resume"
            why = f"The answer is recorded, but the run cannot go on here. {str(error).rstrip('.')}."
            raise UsageError(f"{why} {then} {found.id}") from None

    return await _attend(start, arguments)


async def wait(arguments: Namespace) -> int:
    return await _attend(lambda relevo: to_look_at(relevo, arguments.run), arguments, works=False)


async def _attend(start: Start, arguments: Namespace, *, new: bool = False, works: bool = True) -> int:
    """Start or find a run, stay with it until it stops, and deliver it."""
    detach = getattr(arguments, "detach", False)
    if getattr(arguments, "queue", None) and not detach:
        raise UsageError("--queue names the workers for a detached run. Add --detach, or leave it out.")
    stream = Stream() if has_screen() and not detach else None
    if stream:  # loaded first, so that it does not hold up a run that has started
        from relevo.cli.terminal import live
    async with here(arguments, stream) if new else anywhere(arguments, stream) as relevo:
        started = await start(relevo)
        if relevo.settings.notify:  # also for a run that others work on, or should
            relevo.runtime.courier.start()
        board = await Board.of(started)
        result = board.result
        if not works and result.notice:
            warn(result.notice)
        if stream:
            result = await live.follow(relevo, stream, board, works=works, reads=works and is_terminal(0))
        elif not detach:
            result = await progress.follow(board, works=works)
        try:
            if arguments.json:
                say_json(result)
            elif detach and result.status not in RUN_ENDED:
                say(result.run_id)
            elif result.answer and not (stream and sys.stdout.isatty()):
                say(closing_lines.delivered(result))
        finally:
            if not stream:
                progress.close(result, await closing_lines.next_steps(relevo, result))
    if detach and result.status == "paused" and not new:  # an answer was recorded, as asked
        return 0
    return 130 if result.status in RUN_ACTIVE and not detach else closing_lines.exit_status(result)
