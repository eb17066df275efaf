"""The workspace tools: search and glob beside ripgrep itself, large files, and a command's cost."""

import asyncio
import statistics
import subprocess
import time
import tracemalloc

import pytest

from babi_common.features.files import listing
from babi_common.settings import Settings
from tests.support.workspace import Tools, lay_out, needs_ripgrep, needs_sandbox

SOURCE = "".join(f"def handle_{n}(request):\n    return request.field_{n}\n\n" for n in range(30))
JOBS = {
    "rare word": ("code_search", "needle_[0-9]+", ["-n", "needle_[0-9]+"]),
    "common word": ("code_search", r"handle_7\b", ["-n", r"handle_7\b"]),
    "glob of few": ("glob_files", "**/*.toml", ["--files", "-g", "*.toml"]),
    "glob of most": ("glob_files", "**/*.py", ["--files", "-g", "*.py"]),
}


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture(scope="module", params=[5_000, 50_000])
def tree(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("tree").resolve()
    files = {f"pkg{n % 50}/part{n // 500}/file{n}.py": SOURCE for n in range(request.param)}
    files |= {f"pkg{n}/project.toml": f"needle_{n} = 1\n" for n in range(50)}
    lay_out(root, files | {".gitignore": "*.log\nbuild/\n", ".git/HEAD": ""})
    return root


def tools_in(folder, **changes):
    return Tools(Settings(workspace=folder, home=folder.parent / "home", **changes))


def seconds(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


@needs_ripgrep
@pytest.mark.parametrize("job", JOBS)
def test_search_beside_ripgrep(benchmark, run, tree, job):
    name, pattern, options = JOBS[job]
    tool = getattr(tools_in(tree), name)

    def ours():
        return run(tool(pattern=pattern))

    def ripgrep():
        subprocess.run(["rg", "--no-config", *options, "."], cwd=tree, capture_output=True)

    assert benchmark.pedantic(ours, rounds=3, warmup_rounds=1).startswith("pkg0/")
    ratios = [seconds(ours) / seconds(ripgrep) for _ in range(5)]
    benchmark.extra_info["times_ripgrep"] = round(statistics.median(ratios), 2)


@pytest.mark.parametrize("job", ["rare word", "glob of most"])
def test_search_without_ripgrep(benchmark, run, tree, job, monkeypatch):
    monkeypatch.setattr(listing, "find_program", lambda *_: None)
    name, pattern, _ = JOBS[job]
    tool = getattr(tools_in(tree), name)
    assert benchmark.pedantic(lambda: run(tool(pattern=pattern)), rounds=1).startswith("pkg0/")


@pytest.mark.parametrize("sandbox", [pytest.param("auto", marks=needs_sandbox), "off"])
def test_an_empty_command(benchmark, run, tree, sandbox):
    tools = tools_in(tree, sandbox=sandbox)
    benchmark.pedantic(lambda: run(tools.shell_command(command=":")), rounds=10, warmup_rounds=1)


@pytest.mark.parametrize("copies", [1, 10])
def test_read_a_small_file_100_times(benchmark, run, tmp_path, copies):
    lay_out(tmp_path, {"a.py": SOURCE * copies})
    read_file = tools_in(tmp_path).read_file

    async def read():
        for _ in range(100):
            await read_file(file_path="a.py")

    benchmark.pedantic(lambda: run(read()), rounds=10)


@pytest.mark.parametrize("megabytes", [100, 1000])
def test_read_the_last_page_of_a_large_file(benchmark, run, tmp_path, megabytes):
    with (tmp_path / "log").open("wb") as file:
        for _ in range(megabytes):
            file.write((b"x" * 99 + b"\n") * 10_000)

    def read():
        return run(tools_in(tmp_path).read_file(file_path="log", offset=megabytes * 10_000 - 99))

    assert benchmark.pedantic(read, rounds=2).count("\n") == 99
    tracemalloc.start()
    read()
    benchmark.extra_info["peak_mb"] = round(tracemalloc.get_traced_memory()[1] / 1e6, 1)
    tracemalloc.stop()
    (tmp_path / "log").unlink()


@pytest.mark.parametrize("copies", [10, 100, 10_000])
def test_edit_a_file(benchmark, run, tmp_path, copies):
    tools = tools_in(tmp_path)
    benchmark.pedantic(
        lambda: run(tools.edit_file(file_path="a.py", old_text="old = 1", new_text="new = 2")),
        setup=lambda: lay_out(tmp_path, {"a.py": f"{SOURCE * copies}old = 1\n{SOURCE}"}),
        rounds=5,
    )
