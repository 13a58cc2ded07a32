"""What reaches an agent from outside: first its task, and later the notes that wait for it in the ledger."""

from msgspec.structs import replace

from relevo.agent import last_call
from relevo.agent.delegation import Delegation
from relevo.agent.history import History
from relevo.agent.sessions import inherit
from relevo.domain.messages import User
from relevo.task import briefing
from relevo.task.job import Job


class Inbox:
    """Each method adds its messages after its last `await`, so that a cancelled task never stores half of them."""

    def __init__(self, job: Job, history: History, delegation: Delegation) -> None:
        self._job, self._history, self._delegation = job, history, delegation

    async def read_task(self) -> None:
        job, history = self._job, self._history
        if job.is_root:
            await self._delegation.news(job.journal.notes)  # only to wait for them: the assignment has every report
            inherited = await inherit(job)
            affordable = await last_call.spare_bytes(job, history) - len(job.request.text.encode())
            task = await briefing.assignment(job, affordable)
            inherited.add_to(history)
        else:
            task = await briefing.assignment(job)
        history.add(User(task))
        for note in job.journal.take_notes():  # the assignment already says what the other kinds would
            if note.kind == "person":
                history.add(briefing.from_person(note))

    async def read_notes(self) -> None:
        job, history = self._job, self._history
        messages = []
        for note in job.journal.notes:
            if note.kind == "person":
                messages.append(briefing.from_person(note))
            elif note.kind == "resume":
                messages.append(User("You can go on now, with your tools, from where you stopped.", "resume"))
            elif note.kind == "retry":
                messages.append(User(note.text, "news"))
            elif note.kind == "reassigned":
                messages.append(await briefing.reassignment(job))
        if reports := await self._delegation.news(job.journal.notes):
            messages.append(User(f"These tasks went on. Give your whole answer again.\n\n{reports}", "news"))
        kinds = {note.kind for note in job.journal.take_notes()}
        if "reassigned" in kinds:
            history.restart(replace(history.prefix, system=briefing.system_prompt(job)))
        if "retry" in kinds:
            history.move_up("the last attempt failed")
        for message in messages:
            history.add(message)
