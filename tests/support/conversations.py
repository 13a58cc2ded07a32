"""Short ways to talk to the scripted provider through the models layer."""

import pytest

from relevo.domain.errors import ModelError
from relevo.domain.messages import ToolSpec, User

CHAT, RESPONSES, MESSAGES = "openai/scripted", "openai-responses/scripted", "anthropic/scripted"
READ = ToolSpec("read_file", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})

on_every_wire = pytest.mark.parametrize("model", [CHAT, RESPONSES, MESSAGES])


def begin(models, model, *later):
    conversation = models.open(model, "Be exact.", [READ])
    for message in (User("Do the task."), *later):
        conversation.add(message)
    return conversation


async def failure(models, model):
    with pytest.raises(ModelError) as caught:
        await begin(models, model).send(100)
    return caught.value
