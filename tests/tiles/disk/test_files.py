"""Every format is written in the same way, so each test here runs on all that it applies to."""

import errno
import fcntl
import os
import shlex
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr
from click.testing import CliRunner

import gapkernel as gk
from gapkernel.cli import main
from gapkernel.core.files import claimed, writing
from tests.seams import opened
from tests.tiles.examples import Letters, LettersEngine, exit_code, fork, wait_until, words

WORDS = ["cart", "cat", "carts"]
every_format = pytest.mark.parametrize("name", ["K.npy", "K.zarr", "K.csv", "K.libsvm"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")


def gram(flags, status=0):
    result = CliRunner().invoke(main, ["gram", "-", *shlex.split(flags)], "\n".join(WORDS), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def hanging(flags, step, tmp_path):
    """The id of a process whose command has got as far as this step, and stays there."""

    def job():
        with opened() as seams:
            seams.replace(step, lambda *_, **__: ((tmp_path / "hanging").touch(), time.sleep(120)))
            gram(flags)

    child = fork(job)
    wait_until((tmp_path / "hanging").exists)
    return child


def kill(child):
    os.kill(child, signal.SIGKILL)
    assert exit_code(child) == -signal.SIGKILL


@every_format
def test_force_keeps_the_old_result_if_the_new_job_is_refused(name):
    gram(f"-o {name}")
    before = contents()
    assert "max_memory" in gram(f"-o {name} --length 2 --force --max-memory 1KB", status=1)
    assert contents() == before


@every_format
def test_force_keeps_the_old_result_if_the_new_job_fails_halfway(name):
    gram(f"-o {name}")
    before = contents()
    with opened() as seams:
        seams.set(finish=lambda *_: 1 << 10**30)
        gram(f"-o {name} --length 2 --force", status=1)
    assert before.items() <= contents().items()
    gram(f"-o {name} --length 1 --force")
    assert os.listdir() == [name] and contents() != before


@every_format
def test_a_second_command_is_refused_from_the_moment_the_first_has_started(name, tmp_path):
    child = hanging(f"-o {name}", "Kernel.gram", tmp_path)
    try:
        for flags in ("", "--force"):
            assert "another run is writing" in gram(f"-o {name} {flags}", status=1)
    finally:
        kill(child)
    gram(f"-o {name}")
    assert os.listdir() == [name]


@pytest.mark.parametrize("name", ["K.npy", "K.zarr"])
def test_a_second_thread_is_refused_and_the_first_finishes(name, tmp_path):
    slow = Letters(pause=0.5, log=str(tmp_path / "log"))
    with ThreadPoolExecutor(1) as pool:
        with claimed(Path(name)), pytest.raises(BlockingIOError, match="another run is writing"):
            pool.submit(slow.gram, ["a"], out=name).result()
        assert pool.submit(Letters().gram, ["aa"], out=name).result()[0, 0] == 4
    assert slow.entries() == 0 and os.listdir() == [name]


def test_a_second_process_leaves_the_draft_of_the_first_alone():
    def second():
        with pytest.raises(BlockingIOError, match="another run is writing"):
            Letters().gram(["a"], out="K.npy")

    with writing("K.npy") as draft:
        draft.write_text("the first")
        assert exit_code(fork(second)) == 0
    assert contents() == {Path("K.npy"): b"the first"}


def test_the_next_run_removes_the_draft_of_a_killed_table(tmp_path):
    kill(hanging("-o K.csv", "csv.writer", tmp_path))
    assert len(list(Path().glob("K.csv.*.partial"))) == 1
    gram("-o K.csv")
    assert os.listdir() == ["K.csv"]


@pytest.mark.parametrize("name", ["K.npy", "K.csv"])
def test_a_file_that_another_program_makes_meanwhile_is_kept_and_so_is_the_result(name, monkeypatch):
    compute = gk.Kernel.gram
    monkeypatch.setattr(gk.Kernel, "gram", lambda *a, **k: (Path(name).write_text("theirs"), compute(*a, **k))[1])
    rescued = gram(f"-o {name}", status=1).split("the result is in ")[1].strip()
    monkeypatch.setattr(gk.Kernel, "gram", compute)
    assert Path(name).read_text() == "theirs"
    gram(f"-o {name} --force")
    assert Path(rescued).read_bytes() == Path(name).read_bytes()


@pytest.mark.parametrize("old_is_deleted", [False, True])
def test_a_killed_replacement_resumes(old_is_deleted, tmp_path, seams):
    gram("-o K.zarr")
    kill(hanging("-o K.zarr --length 2 --force", "Store.finish", tmp_path))
    assert (zarr.open_array("K.zarr")[:] == gk.Subsequence().gram(WORDS)).all()
    if old_is_deleted:
        Path("K.zarr").rename(f"K.zarr.{'0' * 32}.partial")
    seams.forbid("Store.write")  # every chunk is there already
    gram("-o K.zarr --length 2 --force")
    assert (zarr.open_array("K.zarr")[:] == gk.Subsequence(2).gram(WORDS)).all() and os.listdir() == ["K.zarr"]


@every_format
def test_every_file_is_flushed_whole_before_it_gets_its_name(name, monkeypatch):
    flushed, fsync, replace = {}, os.fsync, Path.replace

    def note(descriptor):
        flushed[os.fstat(descriptor).st_ino] = os.pread(descriptor, 10**6, 0)
        fsync(descriptor)

    def rename(draft, path):
        if path.suffix != ".nbc":  # compiled code, which has a checksum instead
            assert flushed.pop(draft.stat().st_ino) == draft.read_bytes()
            renamed.append(path.name)
        return replace(draft, path)

    renamed = []
    monkeypatch.setattr(os, "fsync", note)
    monkeypatch.setattr(Path, "replace", rename)
    gram(f"-o {name}")
    assert renamed == (["zarr.json", "0", "zarr.json"] if name == "K.zarr" else [name])


def test_on_macos_the_drive_is_told_to_empty_its_cache(monkeypatch):
    commands = []
    with writing("K.csv") as draft:
        draft.write_text("whole")
        monkeypatch.setattr("sys.platform", "darwin")
        monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        monkeypatch.setattr(fcntl, "fcntl", lambda file, command: commands.append((file.read(), command)))
    assert commands == [(b"whole", 51)]


def test_a_link_is_written_through():
    Path("link.csv").symlink_to("K.csv")
    gram("-o link.csv")
    assert Path("link.csv").is_symlink() and Path("K.csv").read_text().startswith("id,")


@every_format
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400], ids=oct)
def test_a_replaced_result_keeps_its_mode(name, mode):
    gram(f"-o {name}")
    for path in Path().rglob("*"):
        path.chmod(mode | (0o700 if path.is_dir() else 0))
    before = {path: path.stat().st_mode for path in Path().rglob("*")}
    gram(f"-o {name} --length 2 --force")
    assert {path: path.stat().st_mode for path in Path().rglob("*")} == before


def test_the_draft_of_a_private_model_is_private_too():
    model = gk.Model(gk.Substring(2), ["cat"], [1.0])
    model.save("model.gk")
    os.chmod("model.gk", 0o600)
    with writing("model.gk") as draft:
        assert draft.stat().st_mode & 0o777 == 0o600
    model.save("model.gk")
    assert os.stat("model.gk").st_mode & 0o777 == 0o600


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_result_keeps_its_owner_and_group():
    gram("-o K.npy")
    os.chown("K.npy", 1234, 5678)
    gram("-o K.npy --force")
    assert (os.stat("K.npy").st_uid, os.stat("K.npy").st_gid) == (1234, 5678)


@pytest.fixture(params=[errno.ENOLCK, errno.ENOSYS], ids=errno.errorcode.get)
def without_locks(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", refuse)


def test_without_locks_a_killed_run_resumes_from_another_node(without_locks, tmp_path, seams):
    kill(hanging("-o K.zarr", "Store.finish", tmp_path))
    Path("K.zarr.partial.lock").write_text("4242\nanother-node\n")  # as filelock marks its owner where it has no flock
    seams.forbid("Store.write")  # every chunk is there already
    gram("-o K.zarr")
    assert (zarr.open_array("K.zarr")[:] == gk.Subsequence().gram(WORDS)).all() and os.listdir() == ["K.zarr"]


def test_without_locks_a_run_writes_nothing_into_the_matrix_of_another(without_locks, monkeypatch):
    def replaced_meanwhile(engine):
        assert exit_code(fork(lambda: gram("-o K.zarr --force"))) == 0
        ready(engine)

    ready = LettersEngine.ready
    monkeypatch.setattr(LettersEngine, "ready", replaced_meanwhile)
    with pytest.raises(FileExistsError, match="another kernel"):
        Letters().gram(WORDS, out="K.zarr")
    assert (zarr.open_array("K.zarr")[:] == gk.Subsequence().gram(WORDS)).all()


def test_a_stored_matrix_needs_to_write_only_in_its_own_folder(monkeypatch):
    Path("K.zarr").mkdir()
    monkeypatch.setattr(os, "access", lambda path, _: path != Path.cwd())  # permissions do not bind root
    changed = Path().stat().st_mtime_ns
    assert np.isfinite(Letters().gram(words(40), out="K.zarr")[:]).all()
    assert Path().stat().st_mtime_ns == changed and sorted(os.listdir("K.zarr")) == ["c", "zarr.json"]
