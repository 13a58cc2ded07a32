"""The work: what each agent does, turn by turn, whichever program it runs in."""

from random import Random
from typing import NamedTuple


class Step(NamedTuple):
    kind: str  # read, edit, run, delegate or report
    file: int = 0
    seconds: float = 0  # that its command takes; after a report, that the user takes to ask again
    thinking: float = 0  # seconds until the model's reply
    agents: tuple[str, ...] = ()


class Job(NamedTuple):
    about: str
    agents: dict[str, list[Step]]  # with none named root, each is a task of its own
    rules: str = ""
    lines: dict[int, int] | None = None  # of each file, unless they all have 100

    def text(self, file: int) -> str:
        lines = range((self.lines or {}).get(file, 100))
        return "".join(f"total_{file:03}_{line:03} = weigh(samples, scale, step={line:03})\n" for line in lines)


def turns(count: int, slow: tuple[int, ...] = ()) -> list[Step]:
    """Of every ten, one edits the file just read, two run a command, and the rest read. A slow one takes 7 minutes."""
    steps = []
    for turn in range(count):
        if turn in slow or turn % 10 in (6, 9):
            steps.append(Step("run", turn, 420 if turn in slow else 0))
        else:
            steps.append(Step("edit", turn - 1) if turn % 10 == 3 else Step("read", turn))
    return steps


def _delegating() -> Job:
    rounds = [tuple(f"{letter}{n}" for n in range(6)) for letter in "ab"]
    agents = {
        name: [*(Step("read", 100 + 11 * n + turn, thinking=60) for turn in range(11)), Step("report", thinking=60)]
        for n, name in enumerate([*rounds[0], *rounds[1]])
    }
    first, second = (Step("delegate", agents=each) for each in rounds)
    root = [*turns(47), first, Step("read", 50), Step("read", 51), second, Step("read", 52), REPORT]
    return Job("a root of 60,000 tokens; 6 subagents for 12 minutes, twice", {"root": root, **agents})


def _fan_out() -> Job:
    rules = "".join(f"{n}. Give each public function a test, and a plain name.\n" for n in range(100, 460))
    agents = {f"t{n}": [Step("read", n, thinking=5), Step("edit", n), Step("run", 50 + n), REPORT] for n in range(50)}
    return Job("50 like tasks of 4 turns, 20 kB of rules, 8 at once", agents, rules)


def _session() -> Job:
    """Written after the levers, and not tuned to."""
    random, steps, lines = Random(5), [], {}
    for count, pause in ((14, 120), (22, 600), (9, 45), (18, 0)):
        for file in range(len(steps), len(steps) + count):
            lines[file] = random.choice([8, 20, 60, 150, 400])
            waits = random.choices([0, 40, 200, 1500], [5, 3, 2, 1])[0]
            steps.append(Step("run", file, waits) if random.random() < 0.3 else Step("read", file))
        steps.append(Step("report", seconds=pause))
    return Job("a session of 4 requests, results of 0.4 to 20 kB, uneven waits", {"root": steps}, lines=lines)


REPORT = Step("report")
JOBS = {
    "fix": Job("40 turns, three after a 7-minute test run", {"root": [*turns(39, slow=(15, 27, 38)), REPORT]}),
    "long": Job("150 turns, to about 200,000 tokens", {"root": [*turns(149), REPORT]}),
    "delegate": _delegating(),
    "fan-out": _fan_out(),
    "session": _session(),
}
