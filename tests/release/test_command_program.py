import shutil

from release import cases, interface


def test_every_flag_remains(released):
    today = interface.flags()
    for command, flags in released["flags"].items():
        assert set(flags) <= set(today[command]), command


def test_every_command_runs_and_keeps_its_json_keys(run, released, tmp_path):
    shutil.copytree(cases.FILES, tmp_path, dirs_exist_ok=True)
    for command, keys in released["json_keys"].items():
        printed = run(*interface.words_of(command)).json
        assert set(keys) <= interface.key_paths(printed), command


def test_a_mistake_exits_with_status_2(run):
    for command in interface.REFUSED_COMMANDS:
        assert "no-such-family" in run(*interface.words_of(command), status=2).err


def test_the_version_is_printed(run):
    assert run("--version").out.startswith("multiop ")
