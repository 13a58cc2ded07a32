"""What `read_file` finds at an `artifact:` address: artifacts, results, and the project's skills and roles."""

from relevo.domain.threads import in_thread
from relevo.task import transcript
from relevo.task.catalogue import ROLES, SKILLS
from relevo.task.instructions import INSTRUCTIONS, read_shareable
from relevo.task.job import Job
from relevo.workspace.paths import real, repository


class Library:
    def __init__(self, job: Job) -> None:
        self._job = job

    async def save(self, name: str, text: str) -> str:
        return await self._job.journal.save(name, text)

    async def save_image(self, address: str, data: str) -> None:
        await self._job.journal.save_image(address, data)

    async def read(self, address: str) -> str | None:
        site, journal = self._job.site, self._job.journal
        if address == ROLES:
            text = "\n".join(f"{role.name} ({role.access}): {role.description}" for role in site.roles.values())
        elif address == SKILLS:
            text = "\n".join(f"{skill.address}: {skill.description}" for skill in site.skills)
        elif address == INSTRUCTIONS:
            text = site.instructions
        elif address.startswith(f"{SKILLS}/"):
            text = await in_thread(self._file_of_skill, address)
        elif address.startswith(transcript.RESULT):
            return await self._output_of(address.removeprefix(transcript.RESULT))
        else:
            return await journal.read(address)
        return journal.safe(text) or None

    async def _output_of(self, call_id: str) -> str | None:
        """A follow-up may have only the placeholder of an earlier run's."""
        job = self._job
        text, run = transcript.output_of(job.journal.entries, call_id), job.claim.follows if job.is_root else None
        while text is None and run:
            entries, _, _, run = await job.journal.earlier_run(run)
            text = transcript.output_of(entries, call_id)
        return text

    def _file_of_skill(self, address: str) -> str:
        site, workspace = self._job.site, self._job.workspace
        for skill in site.skills:
            start = skill.address.removesuffix(skill.file.name)
            if address.startswith(start) and site.root and workspace:
                folder = real(skill.file.parent)
                if (file := real(folder / address.removeprefix(start))).is_relative_to(folder):
                    return read_shareable(file, repository(site.root), workspace.env)
        return ""
