"""Text for scripted tools to return. Pages alternate between prose and code, so they compress as real results do."""

import inspect
from importlib import import_module
from pydoc_data.topics import topics

PAGE_BYTES = 2000
MODULES = ("argparse", "difflib", "mailbox", "tarfile")


def pages(count):
    paragraphs = dict.fromkeys(paragraph for topic in topics.values() for paragraph in topic.split("\n\n"))
    texts = "\n\n".join(paragraphs), "".join(inspect.getsource(import_module(name)) for name in MODULES)
    sources = [text.encode("ascii", "ignore").decode() for text in texts]
    return [sources[number % 2][number // 2 * PAGE_BYTES :][:PAGE_BYTES] for number in range(count)]
