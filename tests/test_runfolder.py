import pytest

from dnm_spark.errors import DnmError
from dnm_spark.runfolder import MANIFEST, staged

PARTS = ("figures", "metrics.json")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def publish(folder, files, overwrite=False, failure=None):
    with staged(folder, PARTS, overwrite) as scratch:
        write(scratch, files)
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


def test_a_job_that_finishes_second_does_not_replace_the_first(tmp_path):
    with pytest.raises(DnmError, match="already holds results"):
        publish(
            tmp_path,
            {"metrics.json": "2"},
            failure=lambda: publish(tmp_path, {"metrics.json": "1"}),
        )
    assert contents(tmp_path) == {"metrics.json": "1"}
