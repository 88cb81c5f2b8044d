"""What an attempt's copy holds: what git tracks, plus what the set-up made, and nothing else."""

import os
import subprocess
from hashlib import sha256
from pathlib import Path

import pytest
from helpers import sandbox, save

import agenteval as ae
from agenteval.tasks.repository import BrokenTask, folder_hash, prepared
from agenteval.tasks.sandbox import Sandbox
from agenteval.tasks.workspace import Workspace

BUG, FIXED = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b  # SECRET\n"
TEST = "import calc  # SECRET\ndef test_add():\n    assert calc.add(1, 2) == 3\n"
PATCH = "--- a/calc.py\n+++ b/calc.py\n@@ -2 +2 @@\n-    return a - b\n+    return a + b\n"
FILES = "find . -type f | sort | cut -c3-"


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    sandbox()
    monkeypatch.setenv("AGENTEVAL_CACHE", str(tmp_path / "cache"))
    run = Sandbox.run

    def without_pip(self, command, *more):  # No set-up here needs pip, which takes seconds to install.
        return run(self, [*command, "--without-pip"] if "venv" in command else command, *more)

    monkeypatch.setattr(Sandbox, "run", without_pip)


def write(files, repo="repo"):
    for name, text in files.items():
        Path(repo, name).parent.mkdir(parents=True, exist_ok=True)
        Path(repo, name).write_text(text)


def git(*words, repo="repo"):
    settings = ["-c", "user.name=t", "-c", "user.email=t@localhost", "-c", "protocol.file.allow=always"]
    return subprocess.check_output(["git", "-C", repo, *settings, *words], text=True).strip()


def commit(files, repo="repo"):
    write(files, repo)
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "A change"]):
        git(*words, repo=repo)
    return git("rev-parse", "HEAD", repo=repo)


def ready(**fields):
    return prepared([ae.Task("t", "Look.", **{"repo": "repo"} | fields)], None, [], False, True)[0]


def seen(command=FILES, **fields):
    with Workspace(ready(**fields)) as space:
        return space._shell(command, 30)[1].split()


def looks(task):
    return task.run(f"{FILES}; date +%N").stdout


@pytest.mark.parametrize("kind", ["folder", "working tree", "commit"])
def test_only_the_suite_and_the_outputs_are_left_out(kind):
    row = 'prompt = "Look."\nrepo = ".."\n' + 'commit = "HEAD"' * (kind == "commit")
    code = {"app/results/a.py": "", "app/tasks/b.py": "", "tasks.py": ""}
    write(code | {"tasks/one.toml": row})
    ae.run_task_eval([ae.Task("t", "Say it.")], lambda task: "SECRET", output_dir="repo/earlier")
    if kind != "folder":
        commit({})
    first, again = (ae.run_task_eval("repo/tasks", looks, output_dir="repo/results").attempts.output[0] for _ in "12")
    assert first.split()[:-1] == list(code) and again == first


def test_a_suite_and_its_output_at_the_top_of_the_repository():
    write({"calc.py": BUG, "reports/make.py": "", "one.toml": 'prompt = "Look."\nrepo = "."'})
    first, again = (ae.run_task_eval("repo", looks, output_dir="repo").attempts.output[0] for _ in "12")
    assert first.split()[:-1] == ["calc.py", "reports/make.py"] and again == first


def test_a_working_tree_gives_its_tracked_files_as_they_stand(capsys):
    commit({".gitignore": ".env\n", "calc.py": FIXED, "gone.py": ""})
    write({".env": "SECRET", "calc.py": BUG, "notes/fix.md": "SECRET", "tests/test_new.py": TEST})
    os.remove("repo/gone.py")
    before = folder_hash(Path("repo"))
    fields = {"test_files": ["tests/test_new.py"], "test_command": "python -m pytest"}
    assert seen(f"{FILES}; grep -r SECRET .", **fields) == [".gitignore", "calc.py"]
    assert "notes/fix.md" in capsys.readouterr().err
    task = ae.Task("t", "Fix add.", repo="repo", **fields)
    assert ae.run_task_eval([task], lambda task: task.run("sed -i s/-/+/ calc.py").stdout)["code_pass_rate"] == 1
    assert folder_hash(Path("repo")) == before


@pytest.mark.parametrize("inside_a_repository", [False, True])
def test_a_folder_that_git_does_not_track(inside_a_repository):
    if inside_a_repository:
        commit({".gitignore": "repo\ncache\n"}, ".")
    write({".gitignore": "_version.py\n", "_version.py": "", ".env.example": "", "a/.env.local": "", ".netrc": ""})
    assert seen() == [".env.example", ".gitignore"]
    write({"PKG-INFO": ""})
    assert seen() == [".env.example", ".gitignore", "PKG-INFO", "_version.py"]


def test_an_unchanged_copy_keeps_the_identity_that_stored_attempts_have():
    write({"src/calc.py": BUG, "README": ""})
    whole = folder_hash(Path("repo"))
    assert ready()._source.content == whole
    commit({})
    write({".env": "SECRET"})
    assert ready()._source.content == whole
    assert ready(commit="HEAD")._source.content == git("rev-parse", "HEAD^{tree}")
    assert ready(repo="repo/src", commit="HEAD")._source.content == git("rev-parse", "HEAD:src")


def test_files_that_hold_the_solution_or_the_tests_are_hidden():
    commit({"calc.py": BUG, "fix.patch": PATCH, "answers/calc.py": FIXED, "answers/check.py": TEST})
    assert "fix.patch" not in seen(solution=PATCH)
    fields = {"solution": {"files": {"calc.py": FIXED}}, "test_files": {"test_a.py": TEST}, "test_command": "pytest"}
    assert seen(commit="HEAD", **fields) == ["calc.py", "fix.patch"]
    assert "calc.py" in seen(solution={"files": {"renamed.py": BUG}, "delete": ["calc.py"]})


def test_what_a_setup_copied_shows_neither_the_tests_nor_the_code_without_its_bug():
    commit({"calc.py": FIXED, "tests/test_a.py": TEST})
    setup = "mkdir -p build/lib /deps/own; cp -r calc.py tests build/lib; cp -r calc.py tests /deps/own"
    setup += "; python -m compileall -q build /deps/own; git init -q; git add ."
    fields = {"setup": setup, "test_files": ["tests"], "test_command": "python -m pytest build/lib/tests"}
    look = "grep -rl SECRET . /deps/own; find . /deps/own -name 'test_a*' -o -name 'calc*.pyc' -o -name .git"
    assert seen(f"{look}; grep -c 'a - b' /deps/own/calc.py", files={"calc.py": BUG}, **fields) == ["1"]
    assert "/deps/own/tests/test_a.py" in seen(look, setup=setup)
    task = ae.Task("t", "Fix add.", repo="repo", files={"calc.py": BUG}, **fields)
    fix = "sed -i s/-/+/ calc.py build/lib/calc.py"
    assert ae.run_task_eval([task], lambda task: task.run(fix).stdout)["code_pass_rate"] == 1


def test_commits_share_the_setup_of_their_setup_commit(capsys):
    old = commit({"calc.py": BUG, "made/kept.txt": "tracked\n"})
    git("rm", "-qr", "made")
    new = commit({"calc.py": FIXED, "later/test_a.py": TEST})
    setup = "mkdir made; echo made | tee made/kept.txt > made/out; cp calc.py later/* made; cp calc.py /deps"
    fields = {"setup": setup, "setup_commit": new}
    look = (
        f"{FILES}; ls -d later 2>&-; grep -l SECRET made/* /deps/*.py; cat made/kept.txt; find calc.py -newer made/out"
    )
    files = ["calc.py", "made/calc.py", "made/kept.txt", "made/out"]
    assert seen(look, commit=old, **fields) == [*files, "tracked", "calc.py"]
    assert seen("cat made/kept.txt; grep -c SECRET /deps/calc.py", commit=new, **fields) == ["made", "1"]
    assert capsys.readouterr().err.count("Setting up") == 1
    assert sum(one.is_dir() for one in Path("cache").iterdir()) == 1
    with pytest.raises(ae.InputError, match="needs a commit"):
        ready(**fields)


def test_submodules_are_present_at_their_commit_or_an_error():
    commit({"deep.txt": "deep"}, "inner")
    commit({"lib.txt": "old"}, "lib")
    git("submodule", "-q", "add", "../inner", repo="lib")
    commit({}, "lib")
    commit({"calc.py": BUG})
    git("submodule", "-q", "add", "../lib", "vendor/lib")
    git("submodule", "-q", "update", "--init", "--recursive")
    old = commit({})
    commit({"lib.txt": "new"}, "repo/vendor/lib")
    commit({})
    before, look = folder_hash(Path("repo")), "cat vendor/lib/lib.txt vendor/lib/inner/deep.txt; find . -name .git"
    assert (seen(look, commit=old), seen(look)) == (["olddeep"], ["newdeep"])
    assert seen("cat lib/lib.txt", repo="repo/vendor", commit=old) == ["old"]
    assert folder_hash(Path("repo")) == before
    git("rm", "-qrf", "vendor")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AGENTEVAL_CACHE", "second")
        assert seen(look, commit=old) == ["olddeep"]
    git("clone", "-q", ".", "../clone")
    with pytest.raises(BrokenTask, match="submodule vendor/lib is not in this clone"):
        seen(repo="clone", commit="HEAD")


def test_attributes_and_filters():
    oid = sha256(b"weights").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize 7\n"
    attributes = "*.txt export-ignore filter=loud\n*.bin filter=lfs\n*.bat text eol=crlf\n"
    commit({".gitattributes": attributes, "a.txt": "quiet\n", "big.bin": pointer, "run.bat": "x\n"})
    git("config", "filter.loud.smudge", "tr a-z A-Z")
    git("config", "core.splitIndex", "true")
    with pytest.raises(BrokenTask, match="git lfs fetch"):
        seen(commit="HEAD")
    write({f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}": "weights"})
    before = folder_hash(Path("repo"))
    assert seen("wc -c < run.bat; cat a.txt big.bin", commit="HEAD") == ["3", "quiet", "weights"]
    assert folder_hash(Path("repo")) == before


def test_a_setup_is_made_again_for_a_new_toolchain_the_network_or_overwrite():
    write({"calc.py": BUG})
    write({"version": "1"}, "tools")
    row = {
        "prompt": "Look.",
        "repo": "repo",
        "setup": "date +%N > made",
        "toolchains": ["tools"],
        "expected": "A time.",
    }
    suite = save(Path("suite.jsonl"), [row | {"id": name} for name in "ab"])

    def made(**settings):
        [output] = set(ae.run_task_eval(suite, lambda task: task.run("cat made").stdout, **settings).attempts.output)
        return output

    outputs = [made(), made()]
    write({"version": "2"}, "tools")
    outputs += [made(), made(allow_setup_network=True), made(overwrite=True), made()]
    assert [outputs.index(one) for one in outputs] == [0, 0, 2, 3, 4, 4]
