"""`relevo doctor`."""

from argparse import Namespace
from textwrap import fill

from relevo.api.doctor import examine
from relevo.cli.output.printing import say, say_json
from relevo.cli.startup import stdout_width


async def doctor(arguments: Namespace) -> int:
    findings, width = [], stdout_width() or 10_000
    async for finding in examine(arguments.folder, live=arguments.live):
        findings.append(finding)
        margin = f"{finding.health:<8}{finding.part:<10}"
        for text in () if arguments.json else finding.lines:
            blank = " " * len(margin)
            say(fill(text, width, initial_indent=margin, subsequent_indent=blank, break_on_hyphens=False))
            margin = blank
    if arguments.json:
        say_json(findings)
    return int(any(finding.health == "broken" for finding in findings))
