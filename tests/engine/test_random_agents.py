"""Agents that reply at random, in a repository, while the process is killed and the user edits. The promises hold."""

import random
import subprocess
import threading
from collections import defaultdict

import pytest
from support.provider import Answer, calls
from support.repos import LINES, commit
from support.site import task

from relevo.domain.lifecycle import RUN_ENDED, TRANSITIONS

NAMES = ("ann", "bob", "cat")
CHECK = "! grep -qs BAD *.txt"
KILLS = 2


class Play:
    """A reply depends only on the seed, the agent and its turn, so a call that is made again gets the same one."""

    def __init__(self, site, seed, ceiling):
        self.site, self.seed, self.ceiling, self.lock = site, seed, ceiling, threading.Lock()
        self.process, self.kills, self.saves = None, set(), []

    def reply(self, request):
        name = request.marker.strip("[]")
        dice = random.Random(f"{self.seed} {name} {request.turn}")
        with self.lock:
            self._user_saves(name)
            if dice.random() < 0.12 and len(self.kills) < KILLS and (name, request.turn) not in self.kills:
                self.kills.add((name, request.turn))
                self.process.kill()
        if name == "root" and request.turn == 1:
            return calls(self._delegate(dice))
        if request.turn > 6 or (request.turn > 1 and dice.random() < 0.3):
            return dice.choice(["Done.", "Done.", "Done.", "", Answer("Do", cut=True)])
        return calls(*(self._call(dice, name) for _ in range(dice.randint(1, 3))))

    def _call(self, dice, name):
        text = "fine" if name == "root" or dice.random() < 0.7 else "BAD"  # the root writes in place, unchecked
        write = ("write_file", {"path": f"{name}-{dice.randrange(99)}.txt", "content": text})
        line = f"line {dice.randrange(3)}."
        return dice.choice(
            [
                write,
                write,
                ("read_file", {"path": "shared.txt"}),
                ("edit_file", {"path": "shared.txt", "old": line, "new": f"{line} {name} {text}"}),
                ("shell", {"command": f"echo {text} >> {name}.txt"}),
                ("shell", {"command": "true", "network": True}),
                ("ask_human", {"question": "Which?"}),
                ("sql", {"query": "SELECT 1"}),
                ("no_such_tool", {}),
                ("write_file", "{not json"),
                self._delegate(dice),
            ]
        )

    def _delegate(self, dice):
        chosen = dice.sample(NAMES, dice.randint(2, 3))
        tasks = [task(name, "developer", check=CHECK, critical=dice.random() < 0.1) for name in chosen]
        tasks[-1]["depends_on"] = chosen[: dice.randrange(2)]
        return "delegate", {"tasks": tasks}

    def _user_saves(self, name):
        self.saves.append(text := f"saved {len(self.saves)}")
        with (self.site.workspace / ("shared.txt" if name == "root" else "mine.txt")).open("a") as file:
            print(text, file=file)

    def to_the_end(self):
        dice, command = random.Random(self.seed), ["run", "[root] Go.", "--max-tokens", str(self.ceiling)]
        while True:
            with self.lock:
                self.process = self.site.spawn(*command, stdout=subprocess.DEVNULL)
            assert "Traceback" not in self.process.communicate(timeout=100)[1]
            result = self.site.json("show", "last")
            if result["status"] in RUN_ENDED:
                return result
            for question in result["questions"][1:]:
                answering = self.site.spawn("answer", question["id"], dice.choice(["yes", "no"]), "--detach")
                assert answering.wait(60) in (0, 4)  # 4 while its task has another question open
            asked = result["questions"][:1]
            command = ["answer", asked[0]["id"], dice.choice(["yes", "no"])] if asked else ["resume", "last"]


@pytest.mark.parametrize(
    ("seed", "ceiling", "reaches"),
    [
        (1, 400_000, {"merged", "lease-expired", "answered"}),
        (4, 400_000, {"held back", "reopened"}),
        (0, 30_000, {"limit"}),
    ],
)
async def test_the_promises_hold_whatever_agents_reply(fleet, provider, seed, ceiling, reaches):
    commit(fleet, {"shared.txt": LINES, "mine.txt": ""})
    play = Play(fleet, seed, ceiling)
    for name in "root", *NAMES:
        provider.on(f"[{name}]", play.reply)
    result = play.to_the_end()

    async with fleet.relevo() as relevo:
        run = await relevo.get("last")
        events = [event async for event in run.events()]
        reached = {event.type for event in events} | {gap["cause"] for gap in result["gaps"]}
        reached |= {"held back"} if await run.held_back() else set()
    statuses = defaultdict(lambda: "pending")
    for event in events:
        if move := TRANSITIONS.get(event.type):
            assert statuses[event.task] in move.sources, event
            statuses[event.task] = move.target
    assert result["tasks"] and all(statuses[each["name"]] == each["status"] for each in result["tasks"])
    assert [event.time for event in events] == sorted(event.time for event in events)
    assert [gap for gap in result["gaps"] if gap["cause"] == "fault"] == []

    texts = "\n".join(path.read_text() for path in fleet.workspace.glob("*.txt"))
    assert "BAD" not in texts, "a patch landed without its check"
    assert provider.billed <= result["usage"]["total_tokens"] <= ceiling
    assert set(play.saves) <= set(texts.splitlines()), "a save of the user's was lost"
    assert reaches <= reached, "this seed no longer tests what it was chosen for"
