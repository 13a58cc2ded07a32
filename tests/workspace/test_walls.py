import socket

from support.sandbox import sandboxes

from relevo.workspace import Wall


@sandboxes
async def test_a_closed_folder_is_named_with_its_flag(machine):
    machine.write({"locks/old": "", ".aws/config": "", "notes": ""}, machine.home)
    assert (await machine.run("touch ~/locks/suite")).wall.flag == f"--allow-write {machine.home}/locks"
    assert (await machine.run("cat ~/.aws/config")).wall == Wall("read", f"{machine.home}/.aws/config")
    assert (await machine.run("cat ~/notes")).wall.flag == f"--allow-read {machine.home}/notes"


@sandboxes
async def test_a_server_of_this_machine_is_named_by_its_port(machine):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert (await machine.run(f"curl -sS 127.0.0.1:{port}")).wall.flag == f"--allow-port {port}"


@sandboxes
async def test_a_failed_lookup_is_the_network_only_if_that_is_closed(machine):
    command = "echo 'curl: (6) Could not resolve host: example.com'; exit 6"
    assert (await machine.run(command)).wall.flag == "--allow-network"
    assert (await machine.run(command, allow_network=True)).wall is None


@sandboxes
async def test_a_commands_own_failure_is_no_wall(machine):
    machine.write({"script": ""})
    for command in "./script", "cat missing ~/missing", "echo 'PermissionError: Permission denied'; exit 1":
        assert (await machine.run(command)).wall is None, command
