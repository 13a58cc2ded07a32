"""`relevo list` and `events`."""

from argparse import Namespace
from shlex import quote

from relevo.cli.output import closing_lines, tables
from relevo.cli.output.printing import say, say_json, warn
from relevo.cli.startup import anywhere, to_look_at


async def runs(arguments: Namespace) -> int:
    wanted = {name: getattr(arguments, name) for name in ("limit", "before", "dead", "statuses", "search", "since")}
    async with anywhere(arguments) as relevo:
        found = await relevo.runs(**wanted)
    given = [("status", each) for each in arguments.statuses or ()]
    given += [("search", arguments.search), ("since", arguments.since)]
    filters = "".join(f" {quote(f'--{name}={value}')}" for name, value in given if value)
    if arguments.json:
        say_json(found)
    elif not found and filters:
        warn("No run matches.")
    elif not found:
        warn("No task has failed." if arguments.dead else 'There are no runs. Start one with: relevo run "TEXT"')
    else:
        say(tables.dead_table(found) if arguments.dead else tables.run_table(found))
        steps = [("Try one again", "relevo retry RUN TASK")] if arguments.dead else []
        if len(found) == arguments.limit:
            again = f"relevo list{' --dead' * arguments.dead}{filters}"
            steps.append(("Older ones", f"{again} --before {found[-1].run_id}"))
        for step in closing_lines.laid_out(steps):
            warn(step)
    return 0


async def events(arguments: Namespace) -> int:
    async with anywhere(arguments) as relevo:
        stream = (await to_look_at(relevo, arguments.run)).events(follow=arguments.follow)
        if not arguments.json and not arguments.follow:
            say(tables.event_table([event async for event in stream]))
            return 0
        async for event in stream:
            if arguments.json:
                say_json(event)
            else:
                start = f"{event.seq:>4}  {tables.clock(event.time)}  {event.task or '':<16}  {event.type:<13}"
                say(f"{start}  {tables.event_details(event)}".rstrip())
    return 0
