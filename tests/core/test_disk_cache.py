"""Compiled kernels on disk: the key, damage, folders that cannot be written, and races."""

import os
import pickle
import subprocess
import sys

import pytest

import xkern as xk
from tests.core.toy import Compiler
from xkern.cli import main
from xkern.plugin import Target
from xkern.runtime import cache
from xkern.runtime import kernel as kernel_module
from xkern.runtime.entries import Entry, Label, path_of

BINARY = b"built from source"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XKERN_CACHE_DIR", str(tmp_path / "a cache" / "kernels"))
    return cache.folder()


def compiles(source="source", arch="t1", **settings):
    """Whether a new compiler has to build `source`. The binary is checked either way."""
    compiler = Compiler(**settings)
    binary = xk.Kernel(source, "kernel", checked=False).compile(Target("toy", arch, compiler))
    assert binary == f"built from {source}".encode()
    return bool(compiler.compiled)


def test_a_kernel_is_compiled_once(folder):
    assert [compiles(), compiles()] == [True, False]
    assert len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("change", ["source", "identity", "header"])
def test_the_key_covers_what_the_backend_brings(change):
    assert [compiles(), compiles(**{change: "other"}), compiles()] == [True, True, False]


@pytest.mark.parametrize("edited", ["xk/types.h", "kernels/matmul.h"])
def test_the_key_covers_the_portable_headers(monkeypatch, edited):
    compiles()
    headers = dict(kernel_module.core_headers())
    headers[edited] += " "
    monkeypatch.setattr(kernel_module, "core_headers", lambda: headers)
    assert compiles()


def test_the_parts_of_a_key_do_not_run_together():
    assert cache.key_of("ab", "c") != cache.key_of("a", "bc")


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: b"",
        lambda x: x[:10],
        lambda x: x[:-1],
        lambda x: x[:-1] + b"?",
        lambda x: x + b"?",
    ],
    ids=["empty", "stub", "truncated", "changed", "extended"],
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    compiles()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_under_another_name_is_not_trusted(folder):
    cache.write("first", Entry(Label("toy:t1", "toy 1", ""), BINARY))
    assert cache.read("first").binary == BINARY
    path_of(folder, "first").rename(path_of(folder, "second"))
    assert cache.read("second") is None


def test_an_entry_appears_whole_or_not_at_all(folder, monkeypatch):
    seen = []

    def fail(draft, entry):
        seen.append((os.path.exists(entry), os.path.getsize(draft) > len(BINARY)))
        raise OSError("no space left on device")

    monkeypatch.setattr(os, "replace", fail)
    assert compiles()
    assert seen == [(False, True)]
    assert list(folder.iterdir()) == []


def test_a_folder_that_cannot_be_made_costs_time_only(folder):
    folder.parent.write_text("A file is in the way, which stops root too.")
    assert [compiles(), compiles()] == [True, True]


def test_a_home_that_does_not_exist_is_no_error(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XKERN_CACHE_DIR", "~nobody-at-all/cache")
    assert compiles()


def test_a_failed_compile_leaves_no_entry_and_its_error_survives_pickling(folder):
    with pytest.raises(xk.CompileError) as caught:
        compiles("#error")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (str(error), error.log) == ("toy failed\nline 1: #error", "line 1: #error")
    assert not folder.exists()


def test_a_backend_with_no_compiler_says_so():
    with pytest.raises(xk.BackendUnavailable, match="cpu backend compiles no kernels"):
        xk.Kernel("source", "kernel").compile(xk.devices()[0].target)


RACER = """
import sys, xkern as xk
from tests.core.toy import Compiler
from xkern.plugin import Target

class Waiting(Compiler):
    def compile(self, source, headers):
        print("compiling", flush=True)
        sys.stdin.read()
        return super().compile(source, headers)

source = "source" * 1_000_000
for _ in range(3):
    binary = xk.Kernel(source, "kernel", checked=False).compile(Target("toy", "t1", Waiting()))
    assert binary == f"built from {source}".encode()
"""


def test_processes_race_for_one_entry_and_one_is_killed(folder, pytestconfig):
    racers = [
        subprocess.Popen(
            [sys.executable, "-c", RACER],
            cwd=pytestconfig.rootpath,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for _ in range(8)
    ]
    try:
        assert [racer.stdout.readline() for racer in racers] == ["compiling\n"] * 8
        racers[0].kill()
        for racer in racers:
            racer.stdin.close()
        assert [racer.wait(timeout=120) for racer in racers][1:] == [0] * 7
        assert [racer.stdout.read() for racer in racers] == [""] * 8  # None compiled again.
    finally:
        for racer in racers:
            racer.kill()
            racer.stdout.close()
    assert len(list(folder.iterdir())) == 1
    assert not compiles("source" * 1_000_000)


def test_a_full_disk_costs_time_only(python, folder, pytestconfig):
    script = """
        import resource
        from tests.core.test_disk_cache import compiles
        hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, hard))  # A write stops partway.
        print(compiles("long" * 9000), compiles("long" * 9000))
        resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
        print(compiles(), compiles())
    """
    printed = python(script, PYTHONPATH=pytestconfig.rootpath, PYTHONDONTWRITEBYTECODE=1)
    assert printed == "True True\nTrue False"
    assert len(list(folder.iterdir())) == 1


def entry_of(source, folder):
    kernel = xk.Kernel(source, "kernel", checked=False)
    return path_of(folder, kernel.cache_key(Target("toy", "t1", Compiler()))[0])


class TestTrust:
    def test_a_new_cache_is_private(self, folder):
        before = os.umask(0)
        try:
            compiles()
        finally:
            os.umask(before)
        modes = [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())]
        assert modes == [0o700, 0o600]

    def test_a_folder_that_all_can_write_still_serves_ones_own_entries(self, folder):
        folder.mkdir(parents=True)
        folder.chmod(0o777)
        assert [compiles(), compiles()] == [True, False]

    @pytest.mark.parametrize("mode", [0o620, 0o602], ids=["group", "all"])
    def test_an_entry_that_others_can_write_is_replaced(self, folder, mode):
        compiles()
        entry_of("source", folder).chmod(mode)
        with pytest.warns(RuntimeWarning, match="that other users can write"):
            assert [compiles(), compiles()] == [True, False]

    def test_another_users_entries_are_passed_over_with_one_warning(self, folder, disown):
        compiles("one"), compiles("two")
        disown(folder)
        with pytest.warns(RuntimeWarning, match="belong to another user") as warned:
            assert [compiles("one"), compiles("two")] == [True, True]
        assert len(warned) == 1

    @pytest.mark.parametrize("kind", ["link", "pipe"])
    def test_only_a_plain_file_is_read(self, folder, kind):
        compiles()
        entry = entry_of("source", folder)
        moved = entry.rename(folder / "elsewhere")
        entry.symlink_to(moved) if kind == "link" else os.mkfifo(entry)
        assert [compiles(), compiles()] == [True, False]


@pytest.fixture
def disown(monkeypatch):
    """Makes a folder and its files another user's."""

    def give_away(folder):
        if user := os.geteuid():
            monkeypatch.setattr(os, "geteuid", lambda: user + 1)
        else:
            for path in (folder, *folder.iterdir()):
                os.chown(path, 4321, -1)

    return give_away


class TestPrecompiledFolders:
    @pytest.fixture
    def shipped(self, tmp_path, monkeypatch):
        compiles()
        shipped = cache.folder().rename(tmp_path / "shipped")
        monkeypatch.setenv("XKERN_PRECOMPILED", f"{tmp_path / 'absent'}{os.pathsep}{shipped}")
        return shipped

    @pytest.mark.filterwarnings("error")
    def test_another_account_may_own_one_and_it_is_never_written(self, shipped, folder, disown):
        disown(shipped)
        before = [(path, path.stat().st_mtime_ns) for path in shipped.iterdir()]
        assert [compiles(), compiles("another")] == [False, True]
        assert [(path, path.stat().st_mtime_ns) for path in shipped.iterdir()] == before
        assert list(folder.iterdir()) == [entry_of("another", folder)]

    def test_its_files_may_be_links(self, shipped, tmp_path):
        entry = entry_of("source", shipped)
        entry.symlink_to(entry.rename(tmp_path / "in a store"))
        assert not compiles()

    def test_an_entry_that_others_can_write_is_passed_over(self, shipped):
        entry_of("source", shipped).chmod(0o666)
        with pytest.warns(RuntimeWarning) as warned:
            assert compiles()
        assert "other users can write" in str(warned[0].message)
        assert "no kernels that this user can read and trust" in str(warned[1].message)

    @pytest.mark.parametrize(
        ("change", "reason"),
        [
            ({"identity": "toy 2 -O3"}, "kernels from toy 1, and this is toy 2$"),
            ({"identity": "toy 1 -O3"}, "other options for the compiler"),
            ({"header": "// newer"}, "another version of xkern"),
            ({"arch": "t2", "identity": "toy 1 -t2"}, "kernels for toy:t1, and none for toy:t2"),
        ],
    )
    def test_one_from_another_installation_warns_once(self, shipped, change, reason):
        with pytest.warns(RuntimeWarning, match=reason) as warned:
            assert [compiles(**change), compiles("another", **change)] == [True, True]
        assert len(warned) == 1


class TestSize:
    def test_the_entries_unused_the_longest_go_first(self, folder, monkeypatch):
        for age, source in enumerate("cba"):
            compiles(source)
            os.utime(entry_of(source, folder), (1000 - age,) * 2)
        monkeypatch.setenv("XKERN_CACHE_SIZE", str(3 * entry_of("a", folder).stat().st_size))
        assert [compiles("a"), compiles("d")] == [False, True]
        assert set(folder.iterdir()) == {entry_of(source, folder) for source in "acd"}

    def test_abandoned_drafts_go_too_and_others_files_stay(self, folder, monkeypatch):
        compiles()
        others = {folder / name for name in ("notes.xkern", "0" * 64, ".draft-1")}
        for path in (*others, folder / ".draft-a1_b.xkern"):
            path.write_text("text")
        monkeypatch.setenv("XKERN_CACHE_SIZE", "0")
        assert compiles("another")
        assert set(folder.iterdir()) == others

    @pytest.mark.parametrize(
        ("text", "size"),
        [
            ("", 2**30),
            ("4096", 4096),
            (" 500m", 500 * 2**20),
            ("1.5 GiB", 3 * 2**29),
            ("2KB", 2048),
        ],
    )
    def test_spellings(self, monkeypatch, text, size):
        monkeypatch.setenv("XKERN_CACHE_SIZE", text)
        assert cache.size_limit() == size

    @pytest.mark.parametrize("text", ["much", "-1", "1e400", "5X"])
    def test_a_bad_size_is_named_though_nothing_is_stored(self, monkeypatch, text):
        compiles()
        monkeypatch.setenv("XKERN_CACHE_SIZE", text)
        with pytest.raises(ValueError, match=f"XKERN_CACHE_SIZE is '{text}'"):
            compiles()


class TestCommand:
    def test_it_shows_each_target_and_what_cannot_be_used(self, folder, capsys):
        compiles("a"), compiles("b"), compiles("c"), compiles(identity="toy 2 -O3")
        entry_of("c", folder).write_text("damaged")
        assert main(["cache"]) == 0
        assert capsys.readouterr().out.splitlines() == [
            f"{folder} (cache, of at most 1,024.0 MiB): 4 kernels, 1 KiB",
            "  toy:t1 by toy 1: 2 kernels, 1 KiB",
            "  toy:t1 by toy 2: 1 kernel, 1 KiB",
            "  unusable (damaged, or not trusted): 1 kernel, 1 KiB",
        ]

    def test_it_clears_only_our_files_in_our_cache(self, folder, tmp_path, monkeypatch, capsys):
        compiles("shipped")
        shipped = folder.rename(tmp_path / "shipped")
        compiles("a"), compiles("b")
        monkeypatch.setenv("XKERN_PRECOMPILED", str(shipped))
        inner = folder / f"{'1' * 64}.xkern"
        inner.mkdir()
        others = {folder / "thesis.txt", folder / ("0" * 64), inner / f"{'2' * 64}.xkern"}
        for path in others:
            path.write_text("text")
        assert main(["cache", "clear"]) == 0
        assert capsys.readouterr().out.startswith("removed 2 kernels")
        assert set(folder.rglob("*")) == {*others, inner}
        assert not compiles("shipped")

    @pytest.mark.parametrize("action", ["show", "clear"])
    def test_a_folder_that_is_not_there_is_empty_and_is_not_made(self, folder, action, capsys):
        assert main(["cache", action]) == 0
        assert "0 kernels" in capsys.readouterr().out and not folder.exists()

    def test_it_names_precompiled_folders_that_cannot_serve(self, monkeypatch, capsys):
        monkeypatch.setenv("XKERN_PRECOMPILED", os.pathsep.join([__file__, "absent"]))
        assert main(["cache"]) == 0
        _, file, absent = capsys.readouterr().out.splitlines()
        assert file.endswith("cannot be read: Not a directory")
        assert absent.endswith("there is no such folder")
