"""Workspaces from an origin: mirrors are fresh and sound, the allow-list holds, and one branch is pushed."""

import fcntl
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from support.fleet import TIMEOUT, wait_until
from support.repos import Repo
from support.wire import generate

(git_pb,) = generate("git")
AGENT = "agent-1"


class Helper:
    """Runs nfltr-git as the node does, on one mirror."""

    def __init__(self, build_dir, directory):
        self.program, self.home, self.mirror = build_dir / "nfltr-git", directory, Repo(directory / "mirror")

    def start(self, operation="PREPARE", **fields):
        request = git_pb.Request(operation=f"OPERATION_{operation}", mirror=str(self.mirror.path), **fields)
        environment = {key: value for key, value in os.environ.items() if key.endswith("SAN_OPTIONS")}
        process = subprocess.Popen(
            [self.program],
            env={**environment, "PATH": "/usr/bin:/bin", "HOME": str(self.home)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            umask=0o077,
        )
        process.stdin.write(request.SerializeToString())
        process.stdin.close()
        return process

    def finish(self, process, reason=""):
        assert process.wait(TIMEOUT) == 0
        with process.stdout:
            reply = git_pb.Reply.FromString(process.stdout.read())
        assert reply.reason == reason, reply
        return reply

    def call(self, operation="PREPARE", reason="", **fields):
        return self.finish(self.start(operation, **fields), reason)

    def before_packing(self, script):
        """Every origin runs this before it sends objects."""
        hook = self.home / "hook"
        hook.write_text(f'#!/bin/sh\n{script}\nexec "$@"\n')
        hook.chmod(0o755)
        (self.home / ".gitconfig").write_text(f"[uploadpack]\npackObjectsHook = {hook}\n")

    def workspace(self, commit):
        """A checkout that borrows the mirror's objects."""
        repo = Repo.create(self.home / f"workspace-{commit}")
        alternates = f"{self.mirror.path}/objects\n{self.mirror.path}/salvage\n"
        (repo.path / ".git/objects/info/alternates").write_text(alternates)
        repo.git("reset", "--hard", commit)
        return repo

    def packs(self):
        return set((self.mirror.path / "objects/pack").glob("*.pack"))


@pytest.fixture
def helper(build_dir, tmp_path):
    return Helper(build_dir, tmp_path)


@pytest.fixture
def origin(tmp_path):
    repo = Repo.create(tmp_path / "origins/app")
    repo.commit(readme="first\n")
    return repo


def bundle_of(repo, revisions):
    path = repo.path / ".git" / f"{revisions}.bundle"
    repo.git("bundle", "create", path, revisions)
    return str(path)


def test_every_kind_of_ref_resolves_at_the_origin_as_it_is_now(helper, origin):
    first = helper.call(url=origin.url).commit
    origin.git("tag", "-am", "One", "v1")
    origin.git("checkout", "--detach")
    proposed = origin.commit(readme="proposed\n")
    origin.git("update-ref", "refs/pull/1/head", proposed)
    origin.git("checkout", "-b", "topic/x", "main")
    second = origin.commit(readme="second\n")

    expected = {"": second, "topic/x": second, "main": first, "v1": first, first: first, second[:9]: second}
    for ref, commit in {**expected, "refs/pull/1/head": proposed}.items():
        assert helper.call(url=origin.url, ref=ref).commit == commit, ref

    origin.git("branch", "-D", "main")
    for ref in "main", "--all", "HEAD~1":
        assert f"'{ref}'" in helper.call(url=origin.url, ref=ref, reason="workspace_failed").error


def test_a_mirror_is_readable_by_all_and_its_size_is_reported(helper, origin):
    origin.commit(noise=os.urandom(500_000))
    assert 500_000 < helper.call(url=origin.url).disk_bytes < 1_000_000
    for path in helper.mirror.path, *helper.mirror.path.rglob("*"):
        assert path.stat().st_mode & 0o7 == (0o5 if path.is_dir() else 0o4), path


def test_a_sha256_repository_is_mirrored(helper, tmp_path):
    origin = Repo.create(tmp_path / "app", "--object-format=sha256")
    assert "no commit" in helper.call(url=origin.url, reason="workspace_failed").error
    commit = origin.commit(readme="first\n")
    assert helper.call(url=origin.url).commit == commit


def test_an_unreachable_origin_fails_and_costs_the_mirror_nothing(helper, origin):
    helper.call(url=origin.url)
    packs = helper.packs()
    origin.path.rename(origin.path.with_name("gone"))
    assert f"Cannot fetch {origin.url}" in helper.call(url=origin.url, reason="workspace_failed").error
    assert helper.packs() == packs


def test_requests_that_wait_together_share_one_fetch(helper, origin):
    helper.call(url=origin.url)
    commit = origin.commit(readme="second\n")
    trace = helper.home / "trace"
    (helper.home / ".gitconfig").write_text(f"[trace2]\nnormalTarget = {trace}\n")

    with open(f"{helper.mirror.path}.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        processes = [helper.start(url=origin.url) for _ in range(4)]
        waiting = [f"WRITE {process.pid} " for process in processes]
        wait_until(lambda: all(each in Path("/proc/locks").read_text() for each in waiting))

    assert [helper.finish(process).commit for process in processes] == [commit] * 4
    assert trace.read_text().count("cmd_name fetch ") == 1


def test_a_first_clone_that_was_killed_is_finished_before_it_is_used(helper, origin):
    commit, started = origin.commit(noise=os.urandom(500_000)), helper.home / "started"
    helper.before_packing(f'"$@" | head -c 200000; touch {started}; sleep {TIMEOUT}')
    process = helper.start(url=origin.url)
    wait_until(started.exists)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    (helper.mirror.path / "refs/heads").mkdir(exist_ok=True)
    (helper.mirror.path / "refs/heads/main.lock").touch()

    helper.before_packing("")
    assert helper.call(url=origin.url).commit == commit
    helper.workspace(commit).git("fsck")
    assert not list(helper.mirror.path.rglob("tmp_*"))


@pytest.mark.parametrize("damage", ["a pack vanishes", "a ref is emptied", "nothing"])
def test_a_kept_workspace_outlives_a_forced_push_and_a_rebuilt_mirror(helper, origin, damage):
    base = helper.call(url=origin.url).commit
    (oldest,) = helper.packs()
    dropped = origin.commit(other="dropped\n")
    helper.call(url=origin.url)
    kept = helper.workspace(dropped)

    origin.git("reset", "--hard", base)
    commit = origin.commit(other="rewritten\n")
    helper.call(url=origin.url)
    if damage == "a pack vanishes":
        oldest.unlink()
    if damage == "a ref is emptied":
        (helper.mirror.path / "refs/heads/main").write_text("")

    assert helper.call(url=origin.url, ref="main").commit == commit
    assert (helper.workspace(commit).path / "readme").read_text() == "first\n"
    assert kept.git("show", "HEAD:other", "HEAD:readme") == "dropped\nfirst"


def test_a_redirect_is_not_followed_and_a_password_is_not_asked_for(helper):
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.path.split("/")[1])
            self.send_response(302 if seen[-1] == "moved" else 401)
            self.send_header("Location", self.path.replace("moved", "elsewhere"))
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        assert "302" in helper.call(url=f"{url}/moved", reason="workspace_failed").error
        assert "prompts disabled" in helper.call(url=f"{url}/private", reason="workspace_failed").error
        server.shutdown()
    assert set(seen) == {"moved", "private"}


def test_nothing_in_the_operators_checkout_runs(helper, origin, tmp_path):
    checkout, ran = origin.clone(tmp_path / "checkout"), tmp_path / "ran"
    commit = checkout.commit(readme="unpushed\n")
    for key in "core.fsmonitor", "core.alternateRefsCommand", "uploadpack.packObjectsHook", "core.pager":
        checkout.git("config", key, f"touch {ran};")
    if os.geteuid() == 0:
        subprocess.run(["chown", "-R", "nobody", checkout.path], check=True)

    assert helper.call("INSPECT", url=str(checkout.path)).name == str(origin.path)
    assert helper.call("INSPECT", url=str(origin.path)).name == "local/app"
    assert helper.call(url=str(checkout.path)).commit == commit
    assert not ran.exists()


def test_a_checkouts_name_holds_no_password(helper, origin):
    origin.git("remote", "add", "origin", "https://ada:secret@Example.org/acme/app.git")
    assert helper.call("INSPECT", url=str(origin.path)).name == "example.org/acme/app"


def test_nested_submodules_are_fetched_only_within_the_allow_list(helper, origin, tmp_path):
    inner, library = Repo.create(tmp_path / "private/inner"), Repo.create(tmp_path / "origins/library")
    secret = inner.commit(code="inner\n")
    origin.add_submodule("third party", "../library", library.add_submodule("inner", inner.url, secret))

    allowed = [f"{tmp_path}/origins/*"]
    assert (
        str(inner.path)
        in helper.call(url=origin.url, allowed=allowed, reason="repository_not_allowed").error
    )
    assert secret not in helper.mirror.git("cat-file", "--batch-all-objects", "--batch-check")

    helper.call(url=origin.url, allowed=[*allowed, str(inner.path)])
    assert helper.mirror.git("show", f"{secret}:code") == "inner"


@pytest.mark.parametrize("url", ["../../private/inner", "../x/../../private/inner", "ext::true", "-u."])
def test_no_spelling_of_a_submodule_escapes_the_allow_list(helper, origin, tmp_path, url):
    origin.add_submodule("inner", url, Repo.create(tmp_path / "private/inner").commit(code="inner\n"))
    helper.call(url=origin.url, allowed=[f"{tmp_path}/origins/**"], reason="repository_not_allowed")


def test_a_mirror_asks_only_for_the_bundles_that_it_lacks(helper, origin):
    first = origin.git("rev-parse", "HEAD")
    bundles = [bundle_of(origin, "main")]
    tips = [first, origin.commit(readme="second\n")]
    bundles.append(bundle_of(origin, "main~..main"))

    for tip, bundle in zip(tips, bundles):
        reply = helper.call(commit=tip, tips=tips)
        assert (reply.commit, reply.missing_tips) == ("", [tip])
        assert helper.call(commit=tip, tips=tips, bundles=[bundle]).commit == tip
    assert helper.call(commit=first, tips=tips).commit == first
    helper.call(commit="1" * 40, tips=tips, reason="workspace_failed")


def test_a_push_changes_one_branch_and_may_be_repeated(helper, origin):
    workspace = helper.workspace(helper.call(url=origin.url).commit)
    before, packs = origin.refs(), helper.packs()

    for text in "edit\n", "edit\n", "rewritten\n":
        workspace.git("reset", "--hard", before["refs/heads/main"])
        commit = workspace.commit(readme=text)
        workspace.git("tag", "-fam", "Mine", "v1")
        bundles = [bundle_of(workspace, "--all")]
        last = origin.refs().get(f"refs/heads/nfltr/{AGENT}", "")
        helper.call("PUSH", url=origin.url, agent_id=AGENT, commit=commit, bundles=bundles, replaces=last)
        assert origin.refs() == {**before, f"refs/heads/nfltr/{AGENT}": commit}
    assert helper.packs() == packs and not list(helper.mirror.path.glob("push-*"))


def test_an_unsound_bundle_is_not_pushed(helper, origin):
    base = helper.call(url=origin.url).commit
    workspace, before = helper.workspace(base), origin.refs()
    tree = workspace.git("mktree", stdin=f"100644 blob {workspace.git('rev-parse', 'HEAD:readme')}\t.git\n")
    commit = workspace.git("commit-tree", "-p", base, "-m", "Unsound", tree)
    workspace.git("update-ref", "refs/heads/main", commit)
    bundle = bundle_of(workspace, "main~..main")

    for claimed, file, words in (
        (commit, bundle, "hasDotgit"),
        (base, bundle, f"not in {base}"),
        (commit, str(workspace.path / "readme"), "not a git bundle"),
    ):
        fields = {"url": origin.url, "agent_id": AGENT, "commit": claimed, "bundles": [file]}
        assert words in helper.call("PUSH", reason="workspace_artifacts_failed", **fields).error
    assert origin.refs() == before


@pytest.fixture
def remote(fleet):
    """An origin that the fleet's node allows."""
    repo = Repo.create(fleet.directory / "origins/app")
    repo.commit(readme="first\n")
    fleet.add_node(AllowRepo=f"file://{fleet.directory}/origins/*")
    return repo


def test_agents_start_from_the_origin_as_it_is_now(fleet, remote):
    def read(*options):
        return fleet.hub.run("cat readme", "--repo", remote.url, *options)["text"]

    assert read() == "first\n"
    remote.git("tag", "v1")
    remote.commit(readme="second\n")
    with ThreadPoolExecutor() as pool:
        results = [pool.submit(read), pool.submit(read), pool.submit(read, "--ref", "v1")]
    assert [result.result() for result in results] == ["second\n", "second\n", "first\n"]

    completion = fleet.hub.run("true", "--repo", remote.url, "--ref", "missing", status=None)
    assert completion["reason"] == "workspace_failed" and "'missing'" in completion["error"]


def test_an_agent_gets_its_submodules_but_no_repository_off_the_list(fleet, remote):
    library = Repo.create(fleet.directory / "origins/library")
    remote.add_submodule("library", "../library", library.commit(code="library\n"))
    assert fleet.hub.run("cat library/code", "--repo", remote.url)["text"] == "library\n"

    private = Repo.create(fleet.directory / "private")
    remote.add_submodule("private", private.url, private.commit(code="private\n"))
    completion = fleet.hub.run("true", "--repo", remote.url, status=None)
    assert completion["reason"] == "repository_not_allowed" and str(private.path) in completion["error"]

    completion = fleet.hub.run("true", "--repo", private.url, "--timeout", "1s", status=None)
    assert completion["reason"] == "no_worker_satisfies_requirements"


def test_only_the_agents_branch_is_pushed_once_whatever_the_agent_does(fleet, remote):
    before, pushes, ran = remote.refs(), fleet.directory / "pushes", fleet.directory / "ran"
    hook = remote.path / ".git/hooks/post-receive"
    hook.write_text(f"#!/bin/sh\ncat >>{pushes}\n")
    hook.chmod(0o755)

    # Only a process outside the sandbox can create the file.
    script = f"""
        echo edit >readme
        git -c user.name=A -c user.email=a@example.org commit -qam Edit; git tag v1; git branch -f main
        git push --force {remote.url} HEAD:main; git push --mirror {remote.url}; git push --force
        mkdir -p .git/hooks
        printf '#!/bin/sh\\ntouch {ran}; exit 0' >.git/hooks/pre-push; chmod +x .git/hooks/pre-push
        git config core.fsmonitor 'touch {ran}; false'
        git config filter.mine.clean 'touch {ran}; cat'; echo '* filter=mine' >.gitattributes
        echo done
    """
    completion = fleet.hub.run(script, "--repo", remote.url, "--mutates-workspace")

    assert completion["pushed"] and completion["base"] == before["refs/heads/main"]
    assert remote.refs() == {**before, f"refs/heads/nfltr/{completion['agent_id']}": completion["sha"]}
    assert remote.git("show", f"{completion['sha']}:readme") == "edit"
    assert len(pushes.read_text().splitlines()) == 1
    assert not ran.exists()
