"""The plan behind `Relevo.map`: one task for each item of a list."""

from collections.abc import Iterable
from typing import Any

import msgspec

from relevo.domain.errors import UsageError
from relevo.domain.results import plain

ITEM = "{item}"


def item_tasks(text: str, items: Iterable[object], schema: dict[str, Any] | None) -> list[dict[str, object]]:
    if not isinstance(text, str) or ITEM not in text:
        raise UsageError(f"The text would be the same for every item. Put {ITEM} where each belongs.")
    if isinstance(items, (str, bytes)) or not isinstance(items, Iterable):  # each letter of a text would be a task
        raise UsageError(f"The items are one {type(items).__name__}. Give a list.")
    tasks: list[dict[str, object]] = []
    for number, item in enumerate(items):
        try:
            words = item if isinstance(item, str) else msgspec.json.encode(plain(item)).decode()
        except (TypeError, ValueError) as error:
            raise UsageError(f"Item {number} has no JSON form ({error}). Give it as text.") from None
        if not (objective := text.replace(ITEM, words)).strip():
            raise UsageError(f"Item {number} is blank. Leave it out, or say in the text what to do with {ITEM}.")
        tasks.append({"name": f"item-{number}", "role": "researcher", "objective": objective, "output_schema": schema})
    if not tasks:
        raise UsageError("There are no items. Give at least one.")
    return tasks
