"""A whole site in one file: the ledger, the workspaces with their repositories, and Relevo's home.

It is compressed JSON (`xz -dc FILE | python -m json.tool`), with a neutral name in place of each that depends on where
the site was. Nothing here uses Relevo, so what is restored is what the release wrote.
"""

import hashlib
import json
import lzma
import os
import re
import sqlite3
import zlib
from contextlib import closing

import asyncpg

PLACE = "/frozen-site"
PROJECTS = "workspace"  # each run has a workspace of its own in it, under the run's name


def save(frozen, file, folder):
    text = json.dumps(frozen)
    for real, neutral in _places(folder, frozen["files"]):
        text = text.replace(real, neutral)
    with lzma.open(file, "xt") as out:  # a released format's dump never changes
        out.write(text)


async def thaw(file, site, database_url):
    """Put it all back at `site`. Returns the dump: its `rows`, and what the release `printed` of each run."""
    text = lzma.decompress(file.read_bytes()).decode()
    for real, neutral in _places(site.folder, json.loads(text)["files"]):
        text = text.replace(neutral, real)
    frozen = json.loads(text)
    for name, (mode, modified, content) in frozen["files"].items():
        path = site.folder / name
        if content is None:
            path.mkdir(exist_ok=True)
        else:
            path.write_bytes(content.encode("latin-1"))
        path.chmod(mode)
        os.utime(path, (modified, modified))
    if database_url:
        await _load_postgres(frozen, database_url)
    else:
        _load_sqlite(frozen, site.home / "ledger.sqlite")
    return frozen


def files_of(site):
    """All but the ledger, and the scratch files that no later process reads."""
    paths = sorted(path for top in (site.home, site.folder / PROJECTS) for path in top.rglob("*"))
    return {
        str(path.relative_to(site.folder)): (
            path.stat().st_mode & 0o777,
            path.stat().st_mtime,
            None if path.is_dir() else path.read_bytes().decode("latin-1"),
        )
        for path in paths
        if not path.name.startswith("ledger.sqlite") and not path.is_relative_to(site.home / "cache")
    }


def dump_sqlite(path):
    with closing(sqlite3.connect(path)) as ledger:
        ledger.row_factory = sqlite3.Row
        objects = ledger.execute("SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
        tables = [name for kind, name, _ in objects if kind == "table"]
        rows = {name: [_opened(dict(row)) for row in ledger.execute(f"SELECT * FROM {name}")] for name in tables}
    return {"schema": "".join(f"{sql};\n" for *_, sql in objects), "rows": rows}


def dump_postgres(server, url):
    schema = re.sub(r"(?m)^(--|\\|SET ).*\n", "", server.schema(url))
    counters = "SELECT format('SELECT setval(%L, %s);', 'relevo.' || sequencename, last_value) FROM pg_sequences"
    schema += server.sql(f"{counters} WHERE last_value IS NOT NULL", url)
    rows = {}
    for table in server.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'relevo' ORDER BY 1", url).split():
        found = json.loads(server.sql(f"SELECT COALESCE(json_agg(t), '[]') FROM relevo.{table} t", url))
        rows[table] = [_opened({name: _from_hex(value) for name, value in row.items()}) for row in found]
    return {"schema": schema, "rows": rows}


def _load_sqlite(frozen, path):
    path.touch(mode=0o600)
    with closing(sqlite3.connect(path)) as ledger:
        ledger.executescript(f"PRAGMA page_size = 2048; PRAGMA journal_mode = WAL; BEGIN; {frozen['schema']}")
        for table, rows in frozen["rows"].items():
            for row in map(_closed, rows):
                ledger.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", list(row.values()))
        ledger.commit()


async def _load_postgres(frozen, url):
    connection = await asyncpg.connect(url)
    await connection.execute(frozen["schema"])
    for table, rows in frozen["rows"].items():
        source = f"SELECT * FROM json_populate_recordset(NULL::relevo.{table}, $1)"
        text = json.dumps(list(map(_closed, rows)), default=lambda data: f"\\x{data.hex()}")
        await connection.execute(f"INSERT INTO relevo.{table} OVERRIDING SYSTEM VALUE {source}", text)
    await connection.close()


def _from_hex(value):
    return bytes.fromhex(value[2:]) if isinstance(value, str) and value.startswith("\\x") else value


def _opened(row):
    """Bytes as text, decompressed, so that the paths in them can be replaced."""

    def opened(data):
        try:
            return {"zlib": zlib.decompress(data).decode("latin-1")}
        except zlib.error:
            return {"bytes": data.decode("latin-1")}

    return {name: opened(value) if isinstance(value, bytes) else value for name, value in row.items()}


def _closed(row):
    def closed(value):
        match value:
            case {"zlib": text}:
                return zlib.compress(text.encode("latin-1"))
            case {"bytes": text}:
                return text.encode("latin-1")
        return value

    return {name: closed(value) for name, value in row.items()}


def _places(folder, files):
    """Each name that depends on the site's folder, and its neutral form."""
    folder = folder.resolve()
    yield str(folder), PLACE
    for name in files:
        if re.fullmatch(rf"{PROJECTS}/[^/]+", name):  # format 1 names a workspace's git folder by a digest of its path
            shared = folder / name / ".git" if f"{name}/.git" in files else None
            digest = hashlib.sha256(f"{folder / name} {shared} sha1".encode()).hexdigest()[:16]
            yield f"changes/git/{digest}", f"changes/git/({name})"
