from support.sandbox import sandboxes


@sandboxes
async def test_the_home_folder_is_closed_until_a_folder_is_opened(machine):
    machine.write({"other/notes": "heron\n", ".bashrc": "egret\n", ".ssh/id": "ibis\n"}, machine.home)
    command = "cat ~/other/notes ~/.bashrc ~/.ssh/id 2>/dev/null"
    assert (await machine.run(command)).output == ""
    assert (await machine.run(command, allow_read=(machine.home / "other",))).output == "heron\n"
    assert (await machine.run(command, allow_read=(machine.home,))).output == "heron\negret\n"
    assert (await machine.run("touch ~/other/new", allow_read=(machine.home / "other",))).exit_code == 1


@sandboxes
async def test_an_install_that_path_leads_to_works_and_opens_no_more(machine):
    tool = '#!/bin/sh\ncat "$(dirname "$(realpath "$0")")/../lib/data"\n'
    files = {"apps/tool-1/bin/tool": tool, "apps/tool-1/lib/data": "heron\n", "apps/x": "x", ".local/share/x": "x"}
    machine.write(files | {".local/bin/other": ""}, machine.home)
    (machine.home / "apps/tool-1/bin/tool").chmod(0o755)
    (machine.home / "apps/current").symlink_to("tool-1")
    (machine.home / ".local/bin/tool").symlink_to(machine.home / "apps/current/bin/tool")
    machine.env["PATH"] = f"{machine.home}/.local/bin:{machine.home}:{machine.env['PATH']}"
    assert (await machine.run("tool; cat ~/apps/x ~/.local/share/x 2>/dev/null")).output == "heron\n"


@sandboxes
async def test_gits_settings_are_read_through_links_and_includes(machine):
    settings = {"dotfiles/git": "[include]\n\tpath = ~/work/git\n", "work/git": "[user]\n\tname = Heron\n"}
    machine.write(settings | {"work/x": "x"}, machine.home)
    (machine.home / ".gitconfig").symlink_to("dotfiles/git")
    assert (await machine.run("git config user.name; cat ~/work/x 2>/dev/null")).output == "Heron\n"


@sandboxes
async def test_gits_credentials_are_closed_outside_the_home_folder_too_and_git_still_works(machine):
    machine.commit({"a": "a"})
    header, etc = "[http]\n\textraHeader = egret\n", machine.folder / "etc"
    system = f"{header}[credential]\n\thelper = store --file={etc}/logins\n"
    machine.write({"gitconfig": system, "logins": "egret\n", "key": "egret\n", "other": "heron\n"}, etc)
    machine.write({".gitconfig": header}, machine.home)
    machine.env |= {"GIT_CONFIG_SYSTEM": f"{etc}/gitconfig", "GIT_SSH_COMMAND": f"ssh -i '{etc}/key'"}
    files = f"{etc}/{{gitconfig,logins,key,other}}"
    done = await machine.run(f"cat {files} 2>/dev/null; git config -l | grep egret; git log --format=%s")
    assert done.output == "heron\nStart\n"


@sandboxes
async def test_a_declared_package_is_opened_but_not_any_folder_that_a_manifest_names(machine):
    manifest = '{"dependencies": {"a": "file:../a", "b": "file:../private"}}'
    packages = {"a/package.json": '{"dependencies": {"c": "link:../c"}}', "c/package.json": "{}", "c/x": "heron\n"}
    machine.write(packages | {"app/package.json": manifest, "private/x": "egret\n"}, machine.home)
    done = await machine.run("cat ../c/x ../private/x 2>/dev/null", root=machine.home / "app")
    assert done.output == "heron\n"


@sandboxes
async def test_a_link_that_an_agent_puts_on_path_opens_nothing(machine):
    machine.write({"private/x": "egret\n"}, machine.home)
    (machine.root / "bin").mkdir()
    (machine.root / "bin/x").symlink_to(machine.home / "private/x")
    machine.env["PATH"] = f"{machine.root}/bin:{machine.env['PATH']}"
    assert (await machine.run("cat bin/x 2>/dev/null; touch bin/new && echo wrote")).output == "wrote\n"
