import os
import re
import tracemalloc
from contextlib import asynccontextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.tools import SECRET, Agent

from relevo.domain.errors import LeaseLost
from relevo.workspace.files import Content, digest


async def test_a_read_is_numbered_and_observed(agent):
    agent.write("a/b.txt", b"\xef\xbb\xbfone\r\ntwo\r\nthree\r\n")
    assert await agent("read_file", path="a/../a/b.txt") == "1\tone\n2\ttwo\n3\tthree"
    assert agent.context.seen["a/b.txt"].digest == digest((agent.root / "a/b.txt").read_bytes())
    assert await agent("read_file", path="a/b.txt", offset=2, limit=1) == "2\ttwo\n[More follows: offset=3.]"
    assert "ends before line 4" in await agent("read_file", path="a/b.txt", offset=4)


@pytest.mark.parametrize(
    "text",
    ["x\n" * 4500, "\n" * 2001, ("é" * 99 + "\n") * 900, "a\n" + "0123456789é" * 9000 + "\nb\n"],
    ids=["many lines", "blank lines", "many bytes", "a long line"],
)
@pytest.mark.parametrize("path", ["big.txt", "artifact:big"])
async def test_following_the_pages_gives_the_whole_text(agent, text, path):
    agent.write("big.txt", text)
    await agent.context.artifacts.save("big", text)
    whole, place = "", {}
    while place is not None:
        result = await agent("read_file", path=path, **place)
        assert len(result.encode()) < 40_100 and result.count("\n") <= 2000
        body, _, note = result.partition("\n[")
        place = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", note)} or None
        whole += re.sub(r"(?m)^\d+\t", "", body) + ("" if "column" in note else "\n")
    assert whole == text
    assert path != "big.txt" or await agent("write_file", path=path, content="x") == "Wrote big.txt."


@pytest.mark.parametrize(
    ("encoding", "bom"),
    [("utf-8", ""), ("utf-8", "\ufeff"), ("utf-16-le", "\ufeff"), ("utf-16-be", "\ufeff"), ("latin-1", "")],
)
async def test_an_edit_keeps_the_encoding_line_ends_and_mode(agent, encoding, bom):
    file = agent.write("a.txt", f"{bom}café\none\r\ntwo\r\nend".encode(encoding))
    file.chmod(0o751)
    assert "2\tone\n3\ttwo" in await agent("read_file", path="a.txt")
    await agent("edit_file", path="a.txt", old="one\ntwo", new="1\n2\n3")
    assert file.read_bytes() == f"{bom}café\n1\r\n2\r\n3\r\nend".encode(encoding)
    assert file.stat().st_mode & 0o777 == 0o751 and list(agent.root.iterdir()) == [file]


@given(
    st.lists(st.sampled_from(["a", "é", "\n", "\r\n"])).map("".join),
    st.lists(st.sampled_from(["b", "\n", "\r\n"])).map("".join),
)
@settings(derandomize=True, max_examples=60, database=None)
def test_an_edit_changes_nothing_around_its_match(before, after):
    assert Content.of(f"{before}\r\nX\nY\r\n{after}".encode()).edited("\nX\nY\n", "Z") == f"{before}Z{after}".encode()


async def test_a_rewrite_keeps_the_bom_and_line_ends(agent):
    file = agent.write("a.txt", "\ufeffa\r\n".encode("utf-16-le"))
    await agent("read_file", path="a.txt")
    await agent("write_file", path="a.txt", content="b\nc\n")
    assert file.read_bytes() == "\ufeffb\r\nc\r\n".encode("utf-16-le")


async def test_a_latin_1_file_is_never_given_a_second_encoding(agent):
    file = agent.write("a.txt", b"caf\xe9 one")
    assert "caf\\xe9 one\n[Not UTF-8" in await agent("read_file", path="a.txt")
    assert "not UTF-8" in await agent.refused("edit_file", path="a.txt", old="one", new="über")
    assert "not UTF-8" in await agent.refused("write_file", path="a.txt", content="caf\\xe9")
    assert file.read_bytes() == b"caf\xe9 one"


@pytest.mark.parametrize(("old", "reason"), [("aa", "more than once"), ("b", "not found"), ("", "empty")])
async def test_an_edit_needs_exactly_one_match(agent, old, reason):
    file = agent.write("a.txt", "aaa")
    assert reason in await agent.refused("edit_file", path="a.txt", old=old, new="x")
    assert file.read_text() == "aaa"


async def test_work_that_the_agent_has_not_seen_is_not_overwritten(agent):
    file = agent.write("a.txt", "one")
    assert "Read it before" in await agent.refused("write_file", path="a.txt", content="x")
    await agent("edit_file", path="a.txt", old="one", new="two")
    await agent("edit_file", path="a.txt", old="two", new="three")
    file.write_text("three, and the user's")
    assert "has changed" in await agent.refused("edit_file", path="a.txt", old="three", new="x")
    assert "has changed" in await agent.refused("write_file", path="a.txt", content="x")
    assert file.read_text() == "three, and the user's"


async def test_a_write_makes_its_folders_and_locks_only_its_file(agent):
    await agent("write_file", path="new/a.txt", content="x")
    assert (agent.root / "new/a.txt").read_text() == "x"
    assert [(seen.kind, seen.subject) for seen in agent.context.observed] == [("changed", "new/a.txt")]
    assert agent.tools["write_file"].lock({"path": "./new/a.txt"}, agent.context) == agent.root / "new/a.txt"


async def test_an_edit_through_a_symlink_keeps_the_link(agent):
    file = agent.write("a.txt", "one")
    (agent.root / "link").symlink_to("a.txt")
    await agent("edit_file", path="link", old="one", new="two")
    assert (agent.root / "link").is_symlink() and file.read_text() == "two"


async def test_a_lost_claim_writes_nothing(agent):
    @asynccontextmanager
    async def lost():
        raise LeaseLost
        yield

    agent.context.fence = lost
    with pytest.raises(LeaseLost):
        await agent("write_file", path="a.txt", content="x")
    assert not any(agent.root.iterdir())


async def test_paths_stay_inside_the_workspace(agent):
    outside = agent.root.with_name(agent.root.name + "-other")
    outside.mkdir()
    (outside / "note").write_text("private")
    (agent.root / "link").symlink_to(outside)
    for path in ("link/note", "link/new", f"../{outside.name}/note", str(outside / "note")):
        assert "outside" in await agent.refused("read_file", path=path)
        assert "outside" in await agent.refused("write_file", path=path, content="x")
        assert "outside" in await agent.refused("search", pattern="private", path=path)
    assert await agent("search", pattern="private") == "No match."
    assert list(outside.iterdir()) == [outside / "note"]


async def test_protected_files_are_not_written(agent):
    agent.write(".gitignore", ".env\n")
    agent.write(".env", "A=1")
    agent.commit()
    for path in (".git/hooks/pre-commit", ".relevo/config.toml", ".env"):
        assert "protected" in await agent.refused("write_file", path=path, content="x")


async def test_a_mask_is_never_written(agent):
    file = agent.write("a.py", f"key = '{SECRET}'\n")
    line = (await agent("read_file", path="a.py")).removeprefix("1\t")
    assert SECRET not in line
    await agent("edit_file", path="a.py", old=line, new=f"{line}  # edited")
    assert file.read_text() == f"key = '{SECRET}'  # edited\n"
    await agent("write_file", path="a.py", content=line)
    assert file.read_text() == f"key = '{SECRET}'"
    assert "does not hold" in await agent.refused("write_file", path="b.py", content=line)


async def test_what_is_not_text_gets_a_notice(agent):
    agent.write("image.png", b"\x89PNG\0\0\1")
    agent.write("cut.txt", b"\xff\xfea\0b")
    os.mkfifo(agent.root / "pipe")
    (agent.root / "loop").symlink_to("loop")
    notices = {
        "image.png": "binary",
        "cut.txt": "UTF-16",
        "pipe": "FIFO",
        ".": "folder",
        "loop": "symbolic",
        "x" * 300: "too long",
    }
    for path, notice in notices.items():
        assert notice in await agent.refused("read_file", path=path)
        assert notice in await agent.refused("edit_file", path=path, old="a", new="b")
    assert "No such file" in await agent.refused("read_file", path="a\0\ud800")
    assert await agent("search", pattern="PNG") == "No match."


async def test_a_2_gb_file_with_a_huge_line_is_read_in_bounded_memory(agent):
    file = agent.write("huge.log", "first\n" + "x" * 10_000)
    with file.open("r+b") as sparse:
        sparse.seek(100_000_000)
        sparse.write(b"\nthird\n")
        sparse.truncate(2**31)
    tracemalloc.start()
    try:
        assert "column=" in await agent("read_file", path="huge.log", offset=2)
        assert (await agent("read_file", path="huge.log", offset=3)).startswith("3\tthird\n")
        assert "over 16 MB" in await agent.refused("edit_file", path="huge.log", old="first", new="1")
        assert "Too large to search, so use a command: huge.log" in await agent("search", pattern="first")
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


async def test_a_name_that_is_not_utf_8_can_be_listed_read_and_edited(agent):
    file = agent.write(os.fsdecode(b"caf\xe9.txt"), "one")
    name = await agent("list_files")
    assert await agent("search", pattern="one") == f"{name}:1:one"
    assert await agent("read_file", path=name) == "1\tone"
    await agent("edit_file", path=name, old="one", new="two")
    assert file.read_text() == "two" and list(agent.context.seen) == ["caf\\xe9.txt"]


async def test_credentials_and_the_ledger_stay_hidden_when_the_workspace_holds_them(agent):
    for name in (".ssh/key", "data/ledger", "notes"):
        agent.write(name, "private")
    at_home = Agent(agent.root, home=agent.root, hidden=(agent.root / "data",))
    for path in (".ssh/key", "data/ledger"):
        assert "credentials" in await at_home.refused("read_file", path=path)
        assert "credentials" in await at_home.refused("edit_file", path=path, old="private", new="x")
        assert "credentials" in await at_home.refused("search", pattern="private", path=path)
    assert await at_home("search", pattern="private") == "notes:1:private"


async def test_no_edge_of_a_page_splits_a_secret_in_a_streamed_file(agent, monkeypatch):
    monkeypatch.setattr("relevo.workspace.files.MAX_WHOLE_BYTES", 1000)
    before = (1 << 20) - 5  # the secret lies across two reads, and the page starts in it
    agent.write("dump", "x" * (before - 1) + f" {SECRET} end")
    assert await agent("read_file", path="dump", column=before + 4) == "1\tcret:SHOP_TOKEN] end"


async def test_a_file_is_replaced_only_once_all_of_it_has_been_read(agent):
    file = agent.write("a.txt", "one\ntwo\nthree\n")
    await agent("edit_file", path="a.txt", old="one", new="1")
    assert "Read it before" in await agent.refused("write_file", path="a.txt", content="x")
    await agent("read_file", path="a.txt", offset=3), await agent("read_file", path="a.txt", limit=1)
    assert "offset=2" in await agent.refused("write_file", path="a.txt", content="x")
    file.write_text("1\ntwo\nthe user's\n")
    await agent("read_file", path="a.txt", limit=2)
    assert "offset=3" in await agent.refused("write_file", path="a.txt", content="x")
    await agent("read_file", path="a.txt", offset=3), await agent("edit_file", path="a.txt", old="two", new="2")
    await agent("write_file", path="a.txt", content="x"), await agent("write_file", path="a.txt", content="y")
    assert file.read_text() == "y"


async def test_all_replaces_every_match_with_the_line_ends_of_its_place(agent):
    file = agent.write("a.txt", b"a.b\r\naxb\na.b\n")
    assert await agent("edit_file", path="a.txt", old="a.b", new="\\1\n2", all=True) == "Edited a.txt in 2 places."
    assert file.read_bytes() == b"\\1\r\n2\r\naxb\n\\1\n2\n"


@pytest.mark.parametrize(
    ("old", "said"),
    [
        ("    if x {\n        return 1", "line 2 is indented by 1 tab, and yours by 4 spaces:\n2\t\tif x {\n3\t"),
        ("\t\treturn 1\n\t}\n}", "line 4 differs only in white space: it is '\\t} '"),
        ("func total(items) {", "line 1 has 'func total(item) {', and yours 'func total(items) {'"),
        ("2\t\tif x {\n3\t\t\treturn 1", "Leave out the line numbers"),
        ('key := "other"', 'key := "[secret:SHOP_TOKEN]"'),
        ("something else entirely", "Nothing in the file is like it"),
    ],
)
async def test_a_miss_names_the_nearest_lines_and_how_they_differ(agent, old, said):
    agent.write("a.go", f'func total(item) {{\r\n\tif x {{\r\n\t\treturn 1\r\n\t}} \r\n}}\r\nkey := "{SECRET}"\r\n')
    assert said in await agent.refused("edit_file", path="a.go", old=old, new="x")


@pytest.mark.parametrize(
    ("name", "text", "new", "warning"),
    [
        ("a.ipynb", '\ufeff{\n"source": ["one"]}', 'print("x")', "line 2, column 20"),
        ("a.jsonl", '{"a": 1}\n{"a": "one"}\n', '"', "line 2"),
        ("a.jsonl", '{"a": "one"}\n', 'x"}\n{"a": "y', None),
        ("a.json", '{"a": "one"}', "two", None),
        ("tsconfig.json", '{"a": "one"} // never was JSON', '"', None),
    ],
)
async def test_an_edit_that_breaks_valid_json_says_so(agent, name, text, new, warning):
    agent.write(name, text)
    result = await agent("edit_file", path=name, old="one", new=new)
    assert "valid JSON" in result and warning in result if warning else result == f"Edited {name}."
