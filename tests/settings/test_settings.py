import math
import os
from pathlib import Path

import pytest
from support.written import SAVED_AS, Desk, refusal

from relevo.domain.errors import UsageError
from relevo.domain.options import Options
from relevo.settings import Memory, amended, distrust, load_settings, trust


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def test_flags_beat_variables_which_beat_the_workspace_which_beats_the_user(desk):
    desk.users("config.toml", "max_turns = 40\nmax_tasks = 4\nconcurrency = 4\ntimeout = 40\n")
    desk.own("config.toml", "max_turns = 30\nmax_tasks = 3\nconcurrency = 3\n")
    options = desk.settings({"RELEVO_MAX_TURNS": "20", "RELEVO_MAX_TASKS": "2"}, max_turns="10", timeout=None).options
    assert options == Options(max_turns=10, max_tasks=2, concurrency=3, timeout=40)


def test_variables(desk):
    env = {"LLM_MODEL": "a/b", "MAX_PARALLEL_AGENTS": "5", "RELEVO_READ_ONLY": "1", "RELEVO_MAX_COST": ""}
    env |= {"RELEVO_MEMORY": "embedded", "RELEVO_BIN": "x", "DATABASE_URL": "postgresql://x", "RELEVO_ALLOW": "a, b"}
    desk.users("config.toml", '[memory]\nembeddings = "ollama/x"\n')
    settings = desk.settings(env)
    assert settings.options == Options(model="a/b", concurrency=5, read_only=True)
    assert settings.memory == Memory(store="embedded", embeddings="ollama/x")
    assert (settings.database_url, settings.allow) == (None, ("a", "b"))
    assert desk.settings(env | {"RELEVO_MODEL": "c/d"}).options.model == "c/d"


def test_overrides_take_command_line_text_and_python_values(desk):
    options = desk.settings(
        max_cost="0.3", max_tokens="1e6", subagent_model="a/b, c/d", check="echo a,b", allow_write=[Path("out"), "~/c"]
    ).options
    assert (options.max_cost, options.max_tokens, type(options.max_tokens)) == (0.3, 10**6, int)
    assert (options.subagent_model, options.check) == (("a/b", "c/d"), ("echo a,b",))
    assert options.allow_write == (str(Path.cwd() / "out"), desk.env["HOME"] + "/c")


def test_overrides_hold_only_the_options_of_a_run(desk):
    assert "mcp is not a known key" in refusal(desk.settings, mcp={"x": {"command": "x"}})


def test_folders_come_from_the_given_environment_and_are_not_created(tmp_path):
    settings = load_settings(None, {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path / "c")})
    assert settings.home.is_relative_to(tmp_path) and settings.config_home == tmp_path / "c/relevo"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("field", ["max_cost", "max_tokens", "max_turns", "timeout", "concurrency"])
@pytest.mark.parametrize(("text", "value"), [("-7", -7), ("nan", math.nan), ("inf", math.inf), ("true", True)])
def test_a_bad_limit_is_refused_from_every_source(desk, field, text, value):
    assert f"{field} (--{field.replace('_', '-')}) must be a" in refusal(desk.settings, **{field: text})
    assert field in refusal(desk.settings, **{field: value})
    assert field in refusal(amended, Options(), {field: value})
    assert f"RELEVO_{field.upper()}" in refusal(desk.settings, {f"RELEVO_{field.upper()}": text})
    desk.users("config.toml", f"# limits\n{field} = {text}\n")
    assert f"config.toml:2: {field} must be a" in refusal(desk.settings)


def test_amended_changes_only_what_is_given_and_can_change():
    options = Options(model="a/b", max_cost=1, max_turns=5)
    assert amended(options, {"max_cost": "2", "max_turns": None}) == Options(model="a/b", max_cost=2, max_turns=5)
    assert "read_only" in refusal(amended, options, {"read_only": False})


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(desk, saved):
    desk.users("Config.TOML", saved('max_cost = 2\n[models."a/b"]\ninput_price = 1.5\n'))
    settings = desk.settings()
    assert (settings.options.max_cost, settings.models["a/b"].input_price) == (2, 1.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nmax-cost = 1", ":2: max-cost is not a known key: did you mean max_cost?"),
        ('[models."a/b"]\ninput_price = 1\n[models."c/d"]\ninput_price = -1', ":4: models.c/d.input_price must be"),
        ('[models."a/b"]\nmax_cost = 1', "move it above the first [table]"),
        ("max_cost = 1\nmax_cost = 2\n", ":2: not valid TOML"),
        ("max_tokens = 1.5", "must be a whole number"),
        ('max_cost = "1,5"', "must be a number"),
        ("model = 3", "model must be text"),
        ("[mcp.x]\napprove = true", ":1: mcp.x needs either a command or a url"),
        ("[sql.x]\nwrite = true", "sql.x.url is missing"),
        ('[memory]\nstore = "on"', ":2: memory.store must be off, embedded or"),
        ("max_cost = 1".encode("utf-16"), "save it as UTF-8"),
        pytest.param("#" * 1_000_001, "limit of 1 MB", id="large"),
        pytest.param("check = " + "[" * 5000, "not valid TOML", id="deep"),
    ],
)
def test_a_fault_names_its_place_and_cause(desk, text, message):
    path = desk.own("config.toml", text)
    found = refusal(desk.settings)
    assert found.startswith(str(path)) and message in found


def test_a_variable_that_names_no_setting_is_named_once_without_its_value(desk, caplog):
    env = {"RELEVO_MAX_COSTS": "1234", "relevo_max_turns": "1234", "RELEVO_EMPTY": "", "RELEVO_RETRY_SECONDS": "1"}
    for _ in range(2):
        assert desk.settings(env).options == desk.settings().options
    assert sorted(message.split()[2] for message in caplog.messages) == ["RELEVO_MAX_COSTS", "relevo_max_turns"]
    assert "1234" not in caplog.text


def test_a_pipe_in_place_of_the_file_does_not_hang(desk):
    desk.home.mkdir()
    os.mkfifo(desk.home / "config.toml")
    assert "not a regular file" in refusal(desk.settings)


def test_no_password_is_shown(desk):
    assert "hunter2" not in refusal(desk.settings, {"RELEVO_DATABASE_URL": "mysql://me:hunter2@db/x"})
    desk.own(
        "config.toml",
        'token = "hunter2"\ndatabase_url = "postgresql://me:hunter2@db/x?password=hunter2"\n'
        '[sql.a]\nurl = "postgresql://me:a b@hunter2@db/x"\n'
        '[mcp.b]\ncommand = "serve"\nargs = ["--api-key", "hunter2"]\nenv = {PASS = "hunter2"}\n'
        '[mcp.c]\nurl = "https://example.com/?k=hunter2"\nheaders = {Authorization = "hunter2"}\n',
    )
    shown = str(trust(desk.workspace, desk.env)) + repr(desk.settings())
    assert "hunter2" not in shown and "serve --api-key" in shown


WIDENING = [
    "max_cost = 6",
    "max_tokens = 3_000_000",
    "max_turns = 201",
    'model = "a/b"',
    "no_sandbox = true",
    'allow_write = ["/"]',
    'pass_env = ["KEY"]',
    'allow = ["shell"]',
    'setup_command = "make"',
    'database_url = "postgresql://db/x"',
    'models."a/b".input_price = 0',
    'mcp.x.command = "x"',
    'sql.x.url = "sqlite:///x"',
    'memory.store = "https://example.com"',
]


@pytest.mark.parametrize("line", WIDENING)
def test_what_could_widen_a_run_waits_for_trust(desk, line):
    def applied(settings):
        return [getattr(settings, key) for key in settings.__struct_fields__ if not key.startswith(("trust", "ignor"))]

    plain = applied(desk.settings())
    desk.own("config.toml", line)
    assert applied(desk.settings()) == plain
    assert ["relevo trust" in note for note in desk.settings().ignored] == [True]
    assert len(trust(desk.workspace, desk.env)) == 1
    assert applied(desk.settings()) != plain and not desk.settings().ignored
    distrust(desk.workspace, desk.env)
    assert applied(desk.settings()) == plain


def test_an_untrusted_workspace_may_lower_the_users_limits_but_not_undo_them(desk):
    desk.users("config.toml", "max_cost = 1\nread_only = true\nallow_network = true\n")
    desk.own("config.toml", "max_cost = 2\nread_only = false\nallow_network = false\nmax_turns = 9\n")
    assert desk.settings().options == Options(max_cost=1, read_only=True, max_turns=9)


def test_trust_lapses_only_when_what_it_covers_changes(desk):
    desk.own("config.toml", 'mcp.x.command = "a"\n')
    trust(desk.workspace, desk.env)
    desk.own("config.toml", '# a note\nmax_cost = 1\nmcp.x.command = "a"\n')
    assert desk.settings().trusted
    desk.own("config.toml", 'mcp.x.command = "b"\n')
    assert not desk.settings().mcp and "has changed" in desk.settings().ignored[0]
    trust(desk.workspace, desk.env)
    desk.own("roles/new.md", "---\n---\nWork.")
    assert not desk.settings().trusted


def test_tables_merge_by_name(desk):
    desk.users("config.toml", 'mcp.a.command = "a"\nmcp.b.command = "b"\n')
    desk.own("config.toml", 'mcp.b.url = "https://example.com"\n')
    trust(desk.workspace, desk.env)
    assert {name: server.command for name, server in desk.settings().mcp.items()} == {"a": "a", "b": None}


def test_a_missing_workspace_is_named(desk):
    assert "nowhere is not a folder" in refusal(load_settings, desk.workspace / "nowhere", desk.env)


def test_settings_in_another_format_are_refused_not_passed_over(tmp_path):
    (tmp_path / "config.yml").write_text("max_cost: 1\n")
    with pytest.raises(UsageError, match=r"config\.yml: .*config\.toml"):
        load_settings(None, {"RELEVO_HOME": str(tmp_path)})
