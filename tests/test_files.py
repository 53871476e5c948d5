import stat
import subprocess
import sys

import pytest

from epr_assets import files
from epr_assets.home import Home


def write(folder, text):
    with files.replacing(folder) as draft:
        draft.mkdir()
        (draft / "content").write_text(text)


@pytest.mark.parametrize("fault", [OSError, KeyboardInterrupt])
def test_a_failure_between_the_two_renames_leaves_the_old_folder_in_place(tmp_path, monkeypatch, fault):
    def fail(*_):
        raise fault

    write(folder := tmp_path / "saved", "old")
    monkeypatch.setattr(type(folder), "replace", fail)
    with pytest.raises(fault):
        write(folder, "new")
    assert (folder / "content").read_text() == "old"
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize(
    ("step", "left"), [("pathlib.Path.rename", "old"), ("pathlib.Path.replace", "old"), ("shutil.rmtree", "new")]
)
def test_a_kill_at_any_step_leaves_a_whole_copy_that_the_next_write_tidies_up(tmp_path, step, left):
    write(folder := tmp_path / "saved [1]", "old")
    program = f"""
import os, pathlib, shutil, sys
from epr_assets import files
{step} = lambda *_, **__: os._exit(9)
with files.replacing(pathlib.Path(sys.argv[1])) as draft:
    draft.mkdir()
    (draft / "content").write_text("new")
"""
    assert subprocess.run([sys.executable, "-c", program, folder]).returncode == 9
    assert (files.surviving(folder) / "content").read_text() == left

    with pytest.raises(ZeroDivisionError), files.replacing(folder):
        raise ZeroDivisionError
    files.remove_drafts(folder)
    assert (folder / "content").read_text() == left
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize(("before", "after"), [(None, 0o700), (0o755, 0o700), (0o750, 0o750), (0o1777, 0o1777)])
def test_a_home_is_closed_to_other_accounts_unless_it_is_everyones_folder(tmp_path, monkeypatch, caplog, before, after):
    monkeypatch.setenv("EPR_HOME", str(root := tmp_path / "home"))
    if before:
        root.mkdir()
        root.chmod(before)
    Home.from_environment()
    assert stat.S_IMODE(root.stat().st_mode) == after
    assert ("Other accounts can read" in caplog.text) == (before == 0o1777)
