import json
import os
import subprocess

import pytest
from support.written import SAVED_AS, refusal, write

from relevo.domain.plan import TaskSpec
from relevo.plans import expansion, loading


@pytest.fixture
def project(tmp_path):
    for name in ("b.py", "a.py", "src/c.py", "src/.d.py", "build/e.py"):
        write(tmp_path / "project" / name, "")
    return write(tmp_path / "project/.gitignore", "build/\n").parent


@pytest.fixture
def load(project):
    def load(source):
        source = write(project.parent / "plan.yml", source) if isinstance(source, str) else source
        return loading.load_plan(source, project, ["developer"], ["relevo"])

    return load


def each(pattern, **fields):
    return {"name": "t", "for_each": pattern, "command": "cat {item}", **fields}


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_a_field_decides_what_its_value_means(load, saved):
    text = """tasks:
  - {name: 1.10, command: true, repeatable: yes, priority: 010, role: null}
  - name: on
    objective: 2024-01-01
    depends_on: 1.10
    output_schema: {properties: {no: {enum: [on, 1, "2", true, null]}}}
"""
    schema = {"properties": {"no": {"enum": ["on", 1, "2", True, None]}}}
    assert load(saved(text)) == (
        TaskSpec(name="1.10", command="true", repeatable=True, priority=10),
        TaskSpec(name="on", objective="2024-01-01", depends_on=("1.10",), output_schema=schema),
    )


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("{name: b, command: x, depends_on: [c]}", "task 'b' depends on 'c'"),
        ("{name: b, command: x, depends_on: [b]}", "the dependencies form a cycle"),
        ("{name: a, command: x}", "two tasks are named 'a'"),
        ("{name: a, command: 'x {item}', for_each: '*.py'}", "task 'a': name is also an earlier task's"),
        ("{name: b, command: x, depends-on: [a]}", "task 'b': depends-on is not a known key: did you mean depends_on?"),
        ("{name: b, command: x, timeout: .nan}", "task 'b': timeout must be a number"),
        ("{name: {item}, command: x}", "task 2: name must be text, not a table: put it in quotes"),
        ("{name: b, objective: x, role: wizard}", "task 'b' has the unknown role"),
        ("{name: b, command: 'x {item}', for_each: '*.rs'}", "task 'b': for_each '*.rs' matches nothing"),
        ("{name: b, command: 'x {item}', for_each: '../*'}", "task 'b': for_each '../*' leaves the workspace"),
        ("{name: b, command: x, for_each: '*.py'}", "task 'b': for_each would repeat the same task"),
        ("{command: x}", "task 2 has no name"),
        ("words", "task 2 must be a set of keys"),
    ],
)
def test_a_fault_names_its_line_and_cause(load, task, message):
    assert f"plan.yml:3: {message}" in refusal(load, f"tasks:\n  - {{name: a, command: x}}\n  - {task}\n")


def test_a_plan_in_json_is_read_whole_and_its_faults_have_lines(load):
    assert load(json.dumps([{"name": "a", "command": "echo 😀"}]))[0].command == "echo 😀"
    assert "plan.yml:2: name is given twice" in refusal(load, '[{"name": "a",\n"name": "b"}]')
    assert "plan.yml:2: task 'a': priority must be" in refusal(load, '[{"name": "a",\n"priority": 0.5}]')


def test_other_faults(load, project):
    assert "no tasks" in refusal(load, "")
    assert "did you mean tasks?" in refusal(load, "task: []")
    assert "cannot be read" in refusal(load, project / "missing.yaml")
    assert "the plan: task 'a': max_attempts must" in refusal(load, [{"name": "a", "max_attempts": True}])


@pytest.mark.parametrize("repository", [False, True])
@pytest.mark.parametrize(
    ("pattern", "items"),
    [
        ("**/*.py", "a.py b.py src/c.py"),
        ("./*.py", "a.py b.py"),
        ("**.py", "a.py b.py"),
        ("[!b].p?", "a.py"),
        ("*/", "src"),
        ("src/**", "src/c.py"),
        ("src/.*", "src/.d.py"),
    ],
)
def test_for_each_is_sorted_and_obeys_gitignore(load, project, repository, pattern, items):
    if repository:
        subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    expected = [(f"t:{item}", f"cat {item}") for item in items.split()]
    assert [(task.name, task.command) for task in load([each(pattern)])] == expected


def test_for_each_obeys_the_git_settings_of_the_environment_that_it_is_given(project):
    home = write(project.parent / "home/.config/git/ignore", "b.py\n").parents[2]
    tasks = loading.load_plan([each("*.py")], project, [], [], {"PATH": os.environ["PATH"], "HOME": str(home)})
    assert [task.name for task in tasks] == ["t:a.py"]


def test_a_repositorys_own_programs_do_not_run(load, project):
    for command in ("init -q", "add a.py"):
        subprocess.run(["git", *command.split()], cwd=project, check=True)
    subprocess.run(["git", "config", "core.fsmonitor", "touch ran #"], cwd=project, check=True)
    assert len(load([each("*.py")])) == 2 and not (project / "ran").exists()


def test_dependencies_pair_by_item_or_take_the_whole_group(load):
    last = {"name": "last", "command": "true", "depends_on": ["lint {item}", "t"]}
    tasks = load([each("*.py"), each("*.py", name="lint {item}", depends_on=["t:{item}"]), last])
    assert [task.depends_on for task in tasks[2:]] == [
        ("t:a.py",),
        ("t:b.py",),
        ("lint a.py", "lint b.py", "t:a.py", "t:b.py"),
    ]


@pytest.mark.parametrize(
    "command",
    [
        "cat {item}",
        "cat '{item}'",
        'cat "./{item}"',
        'echo "$(cat {item})"',
        "echo \"`cat '{item}'`\"",
        "# don't fail\ncat {item}",
        ": \\' \"it's\"; item=x; : ${item}; cat {item}",
        "sh -c 'cat \"$1\"' sh {item}",
    ],
)
def test_a_file_name_stays_text_in_a_command(load, project, command):
    names = ["a b", "it's", '"q"', "$(touch ran)", "`touch ran`", ";touch ran;", "-n", "*", "a\nb", "{item}", "é\\"]
    for number, name in enumerate(names):
        write(project / f"{name}.txt", str(number))
    tasks = load([each("*.txt", command=command)])
    printed = [subprocess.check_output(["sh", "-c", task.command], cwd=project, input=b"") for task in tasks]
    assert sorted(map(int, printed)) == list(range(len(names))) and not (project / "ran").exists()


@pytest.mark.parametrize("command", ["sh -c 'cat {item}'", "python3 -c \"open('{item}')\"", "sh <<E\ncat {item}\nE"])
def test_an_unusual_name_is_never_put_inside_a_script(load, project, command):
    write(project / "a;b.txt", "")
    assert "as an argument" in refusal(load, [each("*.txt", command=command)])


def test_ten_thousand_tasks(load):
    lines = (f"  - {{name: t{n}, command: x, depends_on: [t{n + 1}]}}\n" for n in range(9_999))
    assert len(load("tasks:\n" + "".join(lines) + "  - {name: t9999, command: x}\n")) == 10_000


@pytest.mark.parametrize("limit", ["MAX_TASKS", "MAX_DEPENDENCIES", "MAX_TEXT"])
def test_a_plan_over_a_limit_is_refused(load, monkeypatch, limit):
    monkeypatch.setattr(loading if limit == "MAX_TASKS" else expansion, limit, 3)
    assert "the limit of" in refusal(load, [each("*.py"), each("*.py", name="u", depends_on="t")])
