"""What counts as a change of the work."""

import os
from contextlib import closing

import pytest

from tests.support.commands import vloop_json
from tests.support.shell import GIT, loop, runs, sh
from vloop_otel.shell.workspace import Workspace

FILES = """
    mkdir -p src build; echo one >src/a.py; echo two >src/b.py; echo '#!/bin/sh' >run; ln -s src/a.py link
    printf 'build/\\n*.log\\n' >.gitignore; echo old >build/out
"""
COMMIT = "git add -A; git commit -qm work"
PLACES = {
    "repository": f"git init -q work; cd work; {FILES} {COMMIT}",
    "subfolder": f"git init -q .; mkdir work; cd work; {FILES} {COMMIT}",
    "worktree": f"git init -q main; cd main; {FILES} {COMMIT}; git worktree add -q ../work; mkdir ../work/build",
    "no commits": f"git init -q work; cd work; {FILES}",
    "staged": f"git init -q work; cd work; {FILES} git add -A",
    "dirty": f"git init -q work; cd work; echo 0 >run; {COMMIT}; {FILES}",
    "split index": f"git init -q work; cd work; git config core.splitIndex true; {FILES} {COMMIT}",
    "ignored by the repository around it": f"git init -q .; echo work >.gitignore; mkdir work; cd work; {FILES}",
    "plain": f"mkdir work; cd work; {FILES}",
}
# Each with what undoes it.
CHANGES = [
    ("echo 111 >src/a.py", "echo one >src/a.py"),
    ("rm src/b.py", "echo two >src/b.py"),
    ("mv src/b.py 'src/b \n é.py'", "mv src/b\\ *.py src/b.py"),
    ("chmod +x run", "chmod -x run"),
    ("ln -sf src/b.py link", "ln -sf src/a.py link"),
    ("mkdir -p new/deep; touch new/deep/c.py", "rm -r new"),
    ("rm src/a.py; mkdir src/a.py", "rmdir src/a.py; echo one >src/a.py"),
]


@pytest.fixture(autouse=True)
def _no_settings_of_the_developers(monkeypatch):
    for name, value in GIT.items():
        monkeypatch.setenv(name, value)


class Work(closing):
    def __init__(self, folder, setup):
        sh(folder, setup)
        self.folder = folder / "work"
        super().__init__(Workspace(str(self.folder), str(self.folder / "journal-here")))

    def __enter__(self):
        return self

    def changes(self, script):
        sh(self.folder, script)
        return self.thing.look(after_check=False, logs=())

    def check(self, script):
        sh(self.folder, script)
        assert not self.thing.look(after_check=True, logs=())


def git_files(folder):
    paths = (path for path in folder.rglob("*") if ".git" in path.parts and path.is_file())
    return {path: path.read_bytes() for path in paths}


def test_an_old_link_that_is_made_again_is_no_change(tmp_path):
    with Work(tmp_path, PLACES["plain"] + "touch -h -t 202001010000 link") as work:
        assert not work.changes("ln -sf src/a.py link")


@pytest.mark.parametrize("place", PLACES)
def test_each_change_is_seen_and_undoing_it_gives_the_same_state(tmp_path, place):
    with Work(tmp_path, PLACES[place]) as work:
        first, states = work.thing.state, set()
        for change, undo in CHANGES:
            assert work.changes(change), change
            states.add(work.thing.state)
            assert work.changes(undo)
            assert work.thing.state == first, undo
        assert len(states) == len(CHANGES)
        assert not work.changes(
            "echo new >build/out; echo x >src/x.log; touch src/a.py; mkdir empty; echo x >../beside"
        )
        assert not work.changes("mkdir .vloop src/.vloop journal-here; touch .vloop/x src/.vloop/x journal-here/x")


@pytest.mark.parametrize("place", PLACES)
def test_the_repository_is_left_untouched(tmp_path, place):
    sh(tmp_path, PLACES[place] + "\ntouch -d yesterday " + str(tmp_path / "work/src/b.py"))  # so git would refresh
    before = git_files(tmp_path)
    with Work(tmp_path, "true") as work:
        assert work.changes("echo more >>src/a.py; echo new >c.py")
    assert git_files(tmp_path) == before


@pytest.mark.parametrize("place", ["repository", "subfolder", "no commits", "plain"])
def test_the_agents_own_git_commands_are_no_change(tmp_path, place):
    with Work(tmp_path, PLACES[place]) as work:
        assert not work.changes(f"git rev-parse || git init -q; {COMMIT} --allow-empty")
        assert work.changes(f"echo 2 >src/a.py; echo 3 >c.py; rm src/b.py; {COMMIT}")
        assert not work.changes("git reset -q HEAD~; git checkout -qb other")
        assert not work.changes(COMMIT)
        assert work.changes("git reset -q --hard HEAD~")


def test_a_submodule_and_a_repository_inside_are_a_part_of_the_work(tmp_path):
    setup = f"""(git init -q library; cd library; {FILES} {COMMIT}); {PLACES["repository"]}
        git -c protocol.file.allow=always submodule add -q ../library; {COMMIT}; git clone -q ../library cloned"""
    with Work(tmp_path, setup) as work:
        for inner in ("library", "cloned"):
            before = git_files(tmp_path)
            assert work.changes(f"echo 1 >{inner}/src/a.py")
            assert work.changes(f"echo 2 >{inner}/src/a.py")
            assert not work.changes(f"echo x >{inner}/x.log; touch {inner}/run")
            assert git_files(tmp_path) == before
            assert not work.changes(f"cd {inner}; {COMMIT}")


@pytest.mark.parametrize("place", ["repository", "plain"])
def test_what_a_check_writes_is_no_change_but_an_edit_of_it_is(tmp_path, place):
    with Work(tmp_path, PLACES[place]) as work:
        assert work.changes("echo untidy >src/a.py")
        for number in range(2):
            work.check(f"echo {number} >report.xml; echo {number} >trace-{number}; echo tidy >src/a.py; rm -f run")
            assert not work.changes("true")
        assert not work.changes("rm trace-*; : >report.xml")
        assert work.changes("echo other >src/a.py")


def test_without_git_a_folder_is_still_watched(tmp_path, monkeypatch):
    sh(tmp_path, PLACES["plain"])
    monkeypatch.setenv("PATH", str(tmp_path))
    with closing(Workspace(str(tmp_path / "work"), str(tmp_path / ".vloop"))) as workspace:
        for text, changed in (("111\n", True), ("111\n", False), ("one\n", True)):
            (tmp_path / "work/src/a.py").write_text(text)
            assert workspace.look(after_check=False, logs=()) == changed


def test_losing_the_repository_counts_as_a_change_and_watching_goes_on(tmp_path):
    with Work(tmp_path, PLACES["repository"]) as work:
        assert work.changes("rm -rf .git")
        assert (work.changes("true"), work.changes("echo 2 >src/a.py")) == (False, True)


def test_the_variables_of_a_git_hook_do_not_redirect_it(tmp_path, monkeypatch):
    sh(tmp_path, PLACES["plain"] + "git init -q ../other")
    before = git_files(tmp_path)
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "other/.git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "other/.git/index"))
    with Work(tmp_path, "true") as work:
        assert work.changes("echo 2 >src/a.py")
    assert git_files(tmp_path) == before


CHECK = "check() { vloop verify --stage tests -- sh -c 'date +%N >report.xml; cat src/a.py; grep -q good src/a.py'; };"
TEED = "(date +%N; check; date +%N) 2>&1 | tee out.txt"  # as make writes before and after a recipe


@pytest.mark.system
@pytest.mark.parametrize(
    ("story", "outcome", "attempts", "verdicts"),
    [
        ("check; echo 1 >src/a.py; echo good >src/a.py; check", "accepted", 1, "1+"),
        ("echo bad >src/a.py; check; check; echo good >src/a.py; check", "accepted", 2, "1- 1- 2+"),
        ("echo good >src/a.py; check; echo 3 >src/b.py", "unverified", 2, "1+"),
        ("echo good >src/a.py; check; echo 3 >src/b.py; echo two >src/b.py", "accepted", 1, "1+"),
        (f"echo good >src/a.py; check >out.txt; check >out.txt; {COMMIT}; echo done", "accepted", 1, "1+ 1+"),
        ("vloop generate -- sed -i s/one/good/ src/a.py; check; vloop generate -- echo done", "accepted", 1, "1+"),
        ("vloop verify -- sh -c 'kill -9 $PPID'; echo good >src/a.py; check", "accepted", 1, "1+"),
        ("vloop generate -- sh -c 'echo 1 >x; vloop verify -- true; echo 2 >x'", "unverified", 2, "1+"),
        ("check; true", "exhausted", 0, ""),
        (f"{TEED}; echo good >src/a.py; {TEED}; {TEED}", "accepted", 1, "1+ 1+"),
        ("(echo good >src/a.py; check; echo done) | cat | tee agent.txt", "accepted", 1, "1+"),
        ("vloop generate -- echo good | tee src/a.py; check; echo 3 | tee src/b.py", "unverified", 2, "1+"),
    ],
)
def test_an_agent_whose_only_wrapper_is_its_check(tmp_path, story, outcome, attempts, verdicts):
    sh(tmp_path, PLACES["repository"])
    with open(tmp_path / "work/transcript.txt", "wb") as transcript:
        run = loop(tmp_path / "work", CHECK + story, "--workspace", ".", stdout=transcript)
    seen = " ".join(f"{attempt}{'+' if verdict == 'accepted' else '-'}" for attempt, verdict in run.verdicts)
    assert (run.outcome, run.attempts, seen) == (outcome, attempts, verdicts)
    assert ".vloop" not in sh(tmp_path / "work", "git status --short; git ls-files")


@pytest.mark.system
def test_the_loops_own_output_through_tee_is_no_change(tmp_path):
    sh(tmp_path, PLACES["repository"])
    story = "echo 1 >x; vloop verify -- true; echo done; until grep -q done agent.txt; do sleep 0.01; done"
    sh(tmp_path / "work", f"vloop loop fix --workspace . -- sh -c '{story}' | tee agent.txt")
    assert [(run.outcome, run.attempts) for run in runs(tmp_path / "work")] == [("accepted", 1)]


@pytest.mark.system
def test_checks_side_by_side_do_not_take_each_others_files_for_changes(tmp_path):
    sh(tmp_path, PLACES["repository"])
    os.mkfifo(tmp_path / "turn")
    story = """echo 1 >src/a.py
        vloop verify --stage slow -- sh -c 'echo 1 >slow.xml; echo >../turn; cat ../turn; echo 2 >slow.xml' &
        cat ../turn; vloop verify --stage quick -- touch quick.xml; echo >../turn; wait"""
    run = loop(tmp_path / "work", story, "--workspace", ".")
    assert (run.outcome, run.verdicts) == ("accepted", [(1, "accepted")] * 2)


@pytest.mark.system
def test_another_verdict_on_the_same_folder_is_a_flip_and_the_agents_report_is_the_runs_cost(tmp_path):
    sh(tmp_path, PLACES["repository"])
    (tmp_path / "agent.sh").write_text("""
        check() { vloop verify --stage tests -- $1; }
        echo 1 >src/a.py; check false; check true
        echo 2 >src/a.py; check true
        echo 3 >src/a.py; check false
        echo 2 >src/a.py; check false
        echo '{"type":"result","total_cost_usd":2,"modelUsage":{"claude-opus-4-1":{"inputTokens":9,"outputTokens":1}}}'
    """)
    sh(tmp_path / "work", "vloop loop fix --workspace . -- sh ../agent.sh")
    columns = "attempts, checks.flip AS flips, generate_usd, unpriced_steps, model"
    [run] = vloop_json(tmp_path / "work", "sql", f"SELECT {columns} FROM runs FINAL")
    assert list(run.values()) == [4, [False, True, False, False, True], 2, 0, "claude-opus-4-1"]
