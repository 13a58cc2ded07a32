"""Telling an agent a folder's own instructions, once it has read or changed a file there.

Where a command works cannot be told, so after the first one, or a search, it hears which folders have any.
"""

from itertools import takewhile
from pathlib import Path

from relevo.agent.history import History
from relevo.domain.messages import Reply, ToolResult, User
from relevo.domain.text import line
from relevo.domain.threads import in_thread
from relevo.task import transcript
from relevo.task.instructions import folder_instructions, folders_with_instructions, within_limit
from relevo.task.job import Job

MOST_NAMED = 40
_ROAMING = ("search", "shell", "run_code")


class FolderRules:
    def __init__(self, job: Job, history: History) -> None:
        self._job, self._history = job, history
        self._visited: set[tuple[int, Path]] = set()  # with where the history begins: a summary drops what was told
        self._named_from: int | None = None

    async def tell(self) -> None:
        """Call it when the last reply's calls all have results. The message goes after them, so the cache holds."""
        job, history = self._job, self._history
        if not (job.site.root and job.workspace):
            return
        root, env, problems, messages = job.site.root, job.workspace.env, list[str](), []
        if folders := self._new_folders():
            texts = await in_thread(lambda: [folder_instructions(root, root / each, env, problems) for each in folders])
            messages = [_message(folder, text) for folder, text in zip(folders, texts, strict=True) if text]
        if self._named_from != history.prefix.kept_from and self._has_roamed():
            self._named_from = history.prefix.kept_from
            if having := await in_thread(folders_with_instructions, root, env):
                messages.append(_naming(having))
        for problem in problems:
            job.journal.event("file-skipped", reason=problem)
        for message in messages:
            if job.journal.masked(message) not in history.entries[history.prefix.kept_from :]:
                history.add(message)

    def _has_roamed(self) -> bool:
        messages = transcript.newest_first(self._history.entries)
        last = next((each for each in messages if not isinstance(each, ToolResult)), None)
        return isinstance(last, Reply) and any(call.name in _ROAMING for call in last.calls)

    def _new_folders(self) -> list[Path]:
        history, folders = self._history, []
        for message in takewhile(lambda each: isinstance(each, ToolResult), transcript.newest_first(history.entries)):
            for seen in message.observed if isinstance(message, ToolResult) else ():
                if seen.kind == "ran" or "/" not in seen.subject or seen.subject.startswith(("/", "../")):
                    continue
                for folder in reversed(Path(seen.subject).parents[:-1]):
                    if (key := (history.prefix.kept_from, folder)) not in self._visited and folder.name != ".claude":
                        self._visited.add(key)
                        folders.append(folder)
        return folders


def _message(folder: Path, instructions: str) -> User:
    shown = within_limit(instructions, f"the AGENTS.md or CLAUDE.md in {folder}/")
    return User(f"The project's instructions for {folder}/:\n\n{shown}", "news")


def _naming(folders: list[Path]) -> User:
    named = ", ".join(line(f"{folder}/") for folder in folders[:MOST_NAMED])
    more = f", and {len(folders) - MOST_NAMED:,} more" if len(folders) > MOST_NAMED else ""
    advice = "Before you change anything in one, read any file there with read_file, which brings them."
    return User(f"These folders have instructions of their own: {named}{more}. {advice}", "news")
