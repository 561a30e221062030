"""What an agent finds in its clone, and what comes back of it."""

import json
import os
import signal
import subprocess

import pytest

from support import claude
from support.fleet import wait_until, worker_pids
from support.messages_api import MessagesApi, say, script
from support.trees import contents_below

GIT_ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "GIT_ALLOW_PROTOCOL": "file",
    **{f"GIT_{role}_{part}": "tester" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")},
}
REFUSED = 3
SECRET = "TOKEN=made-up-for-tests"


def git(directory, *arguments, stdin=None):
    command = ["git", "-C", directory, *arguments]
    return subprocess.check_output(command, env=GIT_ENVIRONMENT, input=stdin, text=True, timeout=30).strip()


class Project:
    """An origin, and a node that may use it."""

    def __init__(self, fleet):
        self.fleet, self.hub = fleet, fleet.hub
        self.origin = self.repository("app", {"a.txt": "one\n", ".gitignore": "*.log\n"})

    def repository(self, name, files, *options):
        path = self.fleet.directory / "origins" / name
        path.mkdir(parents=True)
        git(path, "init", "-q", "-b", "main", *options)
        self.commit(files, path)
        return path

    def commit(self, files, path=None):
        path = path or self.origin
        for name, text in files.items():
            (path / name).parent.mkdir(exist_ok=True)
            (path / name).write_text(text)
        git(path, "add", "-A")
        git(path, "commit", "-qm", "Change")

    def start(self, section=(), **settings):
        drop_ins = "\n".join([f"{self.origin.parent}/*", f"[Repository {self.origin}]", *section])
        self.node = self.fleet.add_node(**settings, ReadWritePaths=self.fleet.shared, AllowRepo=drop_ins)
        return self

    def options(self):
        return "--repo", f"file://{self.origin}", "--mutates-workspace"

    def run(self, prompt, *options, status=0):
        return self.hub.run(prompt, *self.options(), *options, status=status)

    def send(self, completion, prompt):
        self.hub.json("send", completion["agent_id"], prompt)
        return self.hub.wait(completion["agent_id"])[0]

    def patch(self, completion):
        return self.hub.ctl("diff", completion["agent_id"]).stdout

    def patched(self, completion):
        """The paths that the patch changes, once it is known to apply."""
        git(self.origin, "apply", "--check", stdin=self.patch(completion))
        lines = git(self.origin, "apply", "--numstat", stdin=self.patch(completion)).splitlines()
        return sorted(line.split("\t")[2] for line in lines)

    def pushed(self, completion):
        return git(self.origin, "diff", "--name-only", "main", completion["branch"]).split()

    def secret(self):
        path = self.fleet.directory / "secret"
        path.write_text(SECRET)
        return path


@pytest.fixture
def project(fleet):
    return Project(fleet)


def test_an_agent_gets_its_own_branch_and_no_remote_and_no_edits_give_no_result(project):
    done = project.start().run("git branch --show-current; git rev-parse HEAD; git remote; git status -s")

    assert done["text"].split() == [f"nfltr/{done['agent_id']}", git(project.origin, "rev-parse", "main")]
    assert not done["sha"] and git(project.origin, "branch") == "* main"


def test_an_edit_in_the_second_of_the_checkout_is_found_and_no_other_file_is_stored_again(project):
    project.commit({f"src/{n}": f"{n}\n" for n in range(50)})
    done = project.start().run("echo two >a.txt; sleep 1.1")

    assert project.patched(done) == ["a.txt"]
    assert int(project.send(done, "git count-objects")["text"].split()[0]) < 10


def test_edits_are_committed_whatever_the_agent_left_behind(project):
    done = project.start().run(
        """set -e
        git checkout -q --detach; echo two >a.txt; git commit -qam 'Own commit'
        printf '\\0\\1' >new.bin; echo noise >build.log; echo '* filter=x diff=x' >.git/info/attributes
        mkdir .git/hooks; printf '#!/bin/sh\\nsleep 600\\n' >.git/hang; chmod +x .git/hang
        for hook in pre-commit reference-transaction; do cp .git/hang .git/hooks/$hook; done
        for key in core.fsmonitor filter.x.clean diff.x.command; do git config $key $PWD/.git/hang; done
        touch .git/index.lock"""
    )
    assert project.patched(done) == project.pushed(done) == ["a.txt", "new.bin"]
    assert git(project.origin, "log", "-1", "--format=%s", f"{done['sha']}^") == "Own commit"

    again = project.send(
        done, "rm -r .git/hooks .git/config; git branch --show-current; git status -s; echo 3 >c.txt"
    )
    assert again["text"].split() == [done["branch"]]
    assert git(project.origin, "rev-parse", f"{again['sha']}^") == done["sha"]


@pytest.mark.parametrize("ending", ["stopped", "harness_failed", "node_lost"])
def test_every_ending_leaves_a_patch_and_the_clone_as_it_was(fleet, project, ending):
    gate = fleet.gate()
    edit = "echo two >a.txt; printf '\\0' >new.bin; touch x.log .git/index.lock"
    agent = project.start().hub.spawn(f"{edit}; {gate.script}; exit 1", *project.options())
    wait_until(gate.runs)
    if ending == "stopped":
        fleet.hub.ctl("stop", agent)
    elif ending == "harness_failed":
        gate.open()
    else:
        os.kill(worker_pids(fleet.directory)[0], signal.SIGKILL)

    (done,) = fleet.hub.wait(agent)
    assert done["reason"] == ending and project.patched(done) == ["a.txt", "new.bin"]
    assert (
        project.send(done, "git rev-list --count HEAD; git status -s")["text"] == "1\n M a.txt\n?? new.bin\n"
    )


def test_a_timeout_leaves_a_patch(project):
    done = project.start().run("echo two >a.txt; sleep 600", "--timeout", "3s", status=4)
    assert project.patched(done) == ["a.txt"] and not done["pushed"]


def test_undone_edits_are_gone_from_the_hub_and_the_origin(project):
    done = project.start().run("touch new.txt")
    undone = project.send(done, "rm new.txt")

    assert (undone["state"], undone["artifacts"], undone["pushed"]) == ("completed", [], False)
    assert "no edits" in project.hub.ctl("diff", done["agent_id"], status=REFUSED).stderr
    assert git(project.origin, "branch", "--list", "nfltr/*") == ""


def test_a_push_spares_what_someone_else_put_on_the_branch(project):
    done = project.start().run("echo two >a.txt")
    review = git(project.origin, "commit-tree", "-m", "Review", "-p", done["sha"], done["sha"] + "^{tree}")
    git(project.origin, "branch", "-f", done["branch"], review)

    later = project.send(done, "echo three >a.txt")
    assert later["reason"] == "workspace_artifacts_failed" and "+three" in project.patch(later)
    assert git(project.origin, "rev-parse", done["branch"]) == review


@pytest.mark.parametrize("interruption", ["stop", "crash"])
def test_an_interrupted_push_keeps_the_edits(fleet, project, interruption):
    gate, hook = fleet.gate(), project.origin / ".git/hooks/pre-receive"
    hook.write_text(f"#!/bin/sh\n{gate.script}\n")
    hook.chmod(0o755)
    agent = project.start().hub.spawn("echo two >a.txt", *project.options())
    wait_until(gate.runs)

    if interruption == "stop":
        fleet.hub.ctl("stop", agent)
    else:
        project.node["node"].kill()
        project.node["node"].start()
        wait_until(lambda: gate.runs() == 2)
        gate.open()

    (done,) = fleet.hub.wait(agent)
    assert done["pushed"] == (done["state"] == "completed") == (interruption == "crash")
    assert project.patched(done) == ["a.txt"]


def test_agents_of_one_repository_share_its_cache(project):
    project.start(["Cache=yes"]).run("echo cached >$NFLTR_CACHE/file")
    assert project.run("cat $NFLTR_CACHE/file")["text"] == "cached\n"


def test_copied_files_reach_no_result_even_if_the_agent_commits_them(project):
    project.commit({"tracked.env": "TOKEN=\n"})
    project.start([f"CopyFiles={project.secret()}:{target}" for target in ("conf/.env", "tracked.env")])

    done = project.run(
        """set -e; cat conf/.env tracked.env; git status -s
        git add -f conf/.env; git commit -qm Leak; git rm -q --cached conf/.env; git commit -qm Hide
        git update-index --no-skip-worktree tracked.env; rm .git/info/exclude; echo two >a.txt
        cp conf/.env old.bak; git add old.bak; git commit -qm Copy; mv old.bak new.bak"""
    )
    assert done["text"] == SECRET * 2
    assert project.patched(done) == project.pushed(done) == ["a.txt"]
    assert SECRET not in git(project.origin, "log", "--all", "--patch")


def test_a_file_is_not_copied_through_a_link_of_the_repository(fleet, project):
    (project.origin / "conf").symlink_to(fleet.shared)
    project.commit({})

    done = project.start([f"CopyFiles={project.secret()}:conf/.env"]).run("true", status=REFUSED)
    assert done["reason"] == "workspace_failed" and "symbolic link" in done["error"]
    assert not (fleet.shared / ".env").exists()


def test_a_half_made_clone_is_made_again(project):
    (project.origin / "conf").write_text("in the way")
    project.commit({})
    failed = project.start([f"CopyFiles={project.secret()}:conf/.env"]).run("true", status=REFUSED)

    settings = project.node.directory / "config" / "node.conf"
    settings.write_text(settings.read_text().replace("conf/.env", ".env"))
    project.node["node"].restart()
    assert project.send(failed, "git status -s; cat .env")["text"] == SECRET


def test_the_set_up_command_runs_until_it_has_succeeded_once(fleet, project):
    ready = fleet.shared / "ready"
    project.start([f"Setup=echo run >>setup.log; echo no compiler; test -e {ready}"])

    failed = project.run(f"touch {fleet.shared}/ran", status=REFUSED)
    assert failed["reason"] == "setup_failed" and "no compiler" in failed["error"]
    assert not (fleet.shared / "ran").exists()

    ready.touch()
    assert [project.send(failed, "cat setup.log")["text"].split() for _ in range(2)] == [["run", "run"]] * 2
    assert (fleet.shared / "ran").exists()


def test_the_set_up_command_can_be_stopped_and_counts_against_the_timeout(project):
    hub = project.start(["Setup=echo installing; sleep 600"]).hub
    assert project.run("true", "--timeout", "1s", status=None)["reason"] == "max_runtime_exceeded"

    agent = hub.spawn("true", *project.options())
    hub.await_log(agent, "installing")
    hub.ctl("stop", agent)
    assert hub.wait(agent)[0]["reason"] == "stopped"


def test_submodules_are_checked_out_and_edits_inside_them_are_not_lost(project):
    inner, library = (
        project.repository(name, {f"{name}.txt": f"{name}\n"}) for name in ("inner", "library")
    )
    for parent, child in (library, inner), (project.origin, library):
        git(parent, "submodule", "-q", "add", f"file://{child}")
        project.commit({}, parent)
    git(project.origin, "submodule", "-q", "update", "--init", "--recursive")

    done = project.start().run("cat library/inner/inner.txt; git status -s; echo two >a.txt")
    assert done["text"] == "inner\n" and project.pushed(done) == ["a.txt"]

    done = project.send(done, "cd library; echo 2 >library.txt; git commit -qam Own; echo 3 >inner/new.txt")
    assert done["reason"] == "workspace_artifacts_failed" and "library/inner" in done["error"]
    assert project.patched(done) == ["a.txt", "library/inner/new.txt", "library/library.txt"]


def test_a_repository_that_the_agent_made_comes_back_as_files(project):
    done = project.start().run(
        """set -e; git init -q fresh; echo 1 >fresh/f; git init -q fresh/deep; echo 2 >fresh/deep/g
        git clone -q . copy; git add copy; git commit -qm Gitlink"""
    )
    assert project.pushed(done) == ["copy/.gitignore", "copy/a.txt", "fresh/deep/g", "fresh/f"]


def test_lfs_is_refused(project):
    project.commit({"art/.gitattributes": "*.png filter=lfs -text\n"})

    done = project.start().run("true", status=REFUSED)
    assert done["reason"] == "workspace_failed" and "Git LFS" in done["error"]


def test_a_sha256_repository_works(project):
    project.origin = project.repository("modern", {"a.txt": "one\n"}, "--object-format=sha256")

    done = project.start().run("echo two >a.txt")
    assert len(done["sha"]) == 64 and project.pushed(done) == ["a.txt"]


def test_edits_past_the_limit_fail_the_turn_and_stay_in_the_workspace(project):
    project.start(DiskMax="60M")
    done = project.run("yes $(printf %01000d 0) | head -c 68000000 >big; echo two >a.txt", status=1)
    assert project.run("true", status=REFUSED)["reason"] == "storage_full"

    assert done["reason"] == "workspace_artifacts_failed" and "64 MiB" in done["error"]
    assert project.pushed(project.send(done, "rm big")) == ["a.txt"]


def test_a_shared_checkout_gives_only_this_turns_patch_and_its_git_directory_is_untouched(project):
    def git_directory():
        return contents_below(project.origin / ".git")

    git(project.origin, "remote", "add", "origin", f"file://{project.origin}")
    (project.origin / "a.txt").write_text("the operator's\n")
    (project.origin / "draft.txt").write_text("untracked\n")
    before = git_directory()
    for path in project.origin, project.origin / "a.txt":
        path.chmod(path.stat().st_mode | 0o666)

    project.start(Workspace=project.origin)
    shared = json.dumps({"isolation": "shared"})
    done = project.hub.run(
        "echo more >>a.txt; echo new >b.txt", "--mutates-workspace", "--constraints", shared
    )

    changes = [line for line in project.patch(done).splitlines() if line[0] in "+-" and line[1] not in "+-"]
    assert changes == ["+more", "+new"]
    assert not done["branch"] and git_directory() == before


@pytest.mark.parametrize("trusted", [False, True])
def test_claude_reads_the_instructions_but_runs_the_repositorys_hooks_only_if_trusted(
    fleet, project, trusted
):
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {fleet.shared}/hooked"}]}]}
    project.commit({"CLAUDE.md": "Answer in haiku.", ".claude/settings.json": json.dumps({"hooks": hooks})})

    with MessagesApi() as api:
        project.start(
            [f"TrustSettings={'yes' if trusted else 'no'}"],
            Harness="claude-code",
            ClaudePath=claude.executable(),
            AgentEnvironment=[f"ANTHROPIC_BASE_URL={api.url}", f"ANTHROPIC_API_KEY={claude.API_KEY}"],
        ).run(script(say("Done.")))

    request = json.dumps(api.requests[-1]["body"])
    assert request.count("Answer in haiku.") == 1 and "collected automatically" in request
    assert (fleet.shared / "hooked").exists() == trusted
