import itertools
import json
import os
import time
from contextlib import nullcontext

import pytest

from dnm_spark.errors import DnmError
from dnm_spark.storage import paths
from dnm_spark.storage.outputs import LOOKUP, OUTPUTS, RUN, TABLE
from dnm_spark.storage.runfolder import MANIFEST, staged

PARTS = ("figures", "metrics.json")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def publish(folder, files, overwrite=False, failure=None):
    with staged(folder, PARTS, overwrite) as work:
        write(work.new, files)
        if failure:
            failure()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_overwriting_must_be_asked_for_and_removes_only_our_files(tmp_path):
    mine = {"notes.txt": "mine", "figures/mine.png": "mine"}
    publish(tmp_path, {"figures/a.png": "old", "metrics.json": "old"})
    write(tmp_path, mine)
    with pytest.raises(DnmError, match="add --overwrite"):
        publish(tmp_path, {"metrics.json": "new"})
    publish(tmp_path, {"figures/b.png": "new", "metrics.json": "new"}, overwrite=True)
    assert contents(tmp_path) == mine | {"figures/b.png": "new", "metrics.json": "new"}


def test_a_failure_leaves_things_as_they_were(tmp_path):
    publish(tmp_path, {"metrics.json": "old"})
    for folder in (tmp_path, tmp_path / "new" / "run"):
        with pytest.raises(ZeroDivisionError):
            publish(folder, {"metrics.json": "new"}, overwrite=True, failure=lambda: 1 / 0)
    assert contents(tmp_path) == {"metrics.json": "old"}
    assert sorted(path.name for path in tmp_path.iterdir()) == [MANIFEST, "metrics.json"]


def test_a_users_file_in_our_place_is_never_replaced(tmp_path):
    write(tmp_path, {"metrics.json": "mine"})
    with pytest.raises(DnmError, match=r"metrics\.json was not written by dnm"):
        publish(tmp_path, {"metrics.json": "new"}, overwrite=True)
    assert contents(tmp_path) == {"metrics.json": "mine"}


def test_a_second_job_is_refused_while_the_first_goes_on(tmp_path):
    def second():
        with pytest.raises(DnmError, match=rf"Another job \(process {os.getpid()} on"):
            publish(tmp_path, {"metrics.json": "2"}, overwrite=True)

    publish(tmp_path, {"metrics.json": "1"}, failure=second)
    assert contents(tmp_path) == {"metrics.json": "1"}


@pytest.mark.parametrize(("age", "refused"), [(10, True), (1000, False)])
def test_a_job_on_another_host_holds_the_folder_until_it_falls_silent(tmp_path, age, refused):
    note = {"host": ["elsewhere", ""], "pid": 1, "born": 0, "time": time.time() - age}
    (tmp_path / ".dnm-lease-0").write_text(json.dumps(note))
    with pytest.raises(DnmError, match="on elsewhere") if refused else nullcontext():
        publish(tmp_path, {"metrics.json": "1"})
    assert (tmp_path / "metrics.json").exists() != refused


@pytest.mark.parametrize("moves", range(3))
def test_publishing_that_was_cut_short_looks_unfinished_and_is_completed(tmp_path, moves):
    publish(tmp_path, {"figures/old.png": "old", "figures/a.png": "old", "metrics.json": "old"})
    new = {"figures/a.png": "new", "figures/b.png": "new", "metrics.json": "new"}
    move, left = paths.move, iter(range(moves))

    def dying(source, target):
        if ".dnm-" not in str(target.relative_to(tmp_path)) and next(left, None) is None:
            raise KeyboardInterrupt
        move(source, target)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(paths, "move", dying)
        publish(tmp_path, new, overwrite=True)
    assert not (tmp_path / "metrics.json").exists()
    with pytest.raises(DnmError, match="already holds results"):
        publish(tmp_path, {})
    assert contents(tmp_path) == new


def holding(folder, kind):
    with staged(folder, kind.parts, overwrite=True) as work:
        write(work.new, {kind.mark: kind.name})


@pytest.mark.parametrize(("old", "new"), list(itertools.permutations(OUTPUTS, 2)))
def test_one_kind_of_result_never_replaces_another(tmp_path, old, new):
    holding(tmp_path, old)
    with pytest.raises(DnmError, match=f"holds {old.name}, which this command does not replace"):
        holding(tmp_path, new)
    holding(tmp_path, old)
    assert contents(tmp_path) == {old.mark: old.name}


@pytest.mark.parametrize(
    ("kind", "part"), [(RUN, "latent"), (RUN, "assignments/more"), (RUN, "model"), (LOOKUP, "rows")]
)
def test_a_part_of_a_result_is_no_output_but_a_folder_beside_it_is(tmp_path, kind, part):
    holding(tmp_path / "old", kind)
    (tmp_path / "link").symlink_to(tmp_path / "old")
    for top in "old", "link":
        with pytest.raises(DnmError, match=f"is part of .*old, which holds {kind.name}"):
            holding(tmp_path / top / part, TABLE)
    holding(tmp_path / "old" / "mine", TABLE)
    assert contents(tmp_path / "old").keys() == {kind.mark, f"mine/{TABLE.mark}"}
