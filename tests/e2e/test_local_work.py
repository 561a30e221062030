"""Work from the caller's own checkout goes out, and comes back as a patch and a branch, with no origin."""

import os
import shutil

import pytest

from support.mcp import Session
from support.repos import Repo
from support.trees import size_below

EDIT = "echo edited >readme; printf '\\0\\1' >binary; echo done"


@pytest.fixture
def repo(fleet):
    checkout = Repo.create(fleet.directory / "app")
    checkout.commit(readme="first\n")
    return checkout


def tips(hub, repo):
    root = repo.git("rev-list", "--max-parents=0", "HEAD")
    manager = ["xyz.nfltr.Hub1", "/xyz/nfltr/Hub1", "xyz.nfltr.Hub1.Manager"]
    result = hub.busctl("hub", "call", *manager, "ListBundles", "s", root)
    assert result.returncode == 0, result.stderr
    return result.stdout.replace('"', "").split()[2:]


def edit(hub, repo, script=EDIT):
    return hub.run(script, "--repo", repo.path, "--mutates-workspace")


def follow_up(hub, agent, script):
    hub.ctl("send", agent, script)
    (completion,) = hub.wait(agent)
    return completion["sha"]


def test_unpushed_commits_go_out_and_edits_come_back(hub, repo, fleet):
    checkout = repo.clone(fleet.directory / "clone")
    base = checkout.commit(unpushed="unpushed\n")
    (checkout.path / "deep").mkdir()
    before, at_origin = checkout.files(), repo.refs()

    arguments = "spawn", "--wait", "--repo", ".", "--mutates-workspace", f"cat unpushed; {EDIT}"
    completion = hub.json(*arguments, cwd=checkout.path / "deep")
    agent, branch = completion["agent_id"], f"nfltr/{completion['agent_id']}"
    assert (completion["text"], completion["base"], completion["branch"]) == (
        "unpushed\ndone\n",
        base,
        branch,
    )
    assert checkout.files() == before and repo.refs() == at_origin

    refs = checkout.refs()
    for _ in range(2):
        assert hub.ctl("fetch", agent, cwd=checkout.path).stdout == f"{branch}\n"
        assert checkout.refs() == {**refs, f"refs/heads/{branch}": completion["sha"]}

    checkout.git("apply", "--index", stdin=hub.ctl("diff", agent).stdout)
    assert (checkout.path / "binary").read_bytes() == b"\0\1"
    assert checkout.git("write-tree") == checkout.git("rev-parse", f"{branch}^{{tree}}")


def test_only_what_the_hub_and_the_node_lack_is_sent(hub, node, repo):
    def stored(daemon, *where):
        return size_below(daemon.state.joinpath(*where))

    def head(*options):
        return hub.run("git rev-parse HEAD", "--repo", repo.path, *options)["text"].strip()

    oldest, large = repo.git("rev-parse", "HEAD"), repo.commit(noise=os.urandom(5_000_000))
    assert (head(), head(), head("--ref", "main~1")) == (large, large, oldest)
    assert tips(hub, repo) == [large]

    sizes = stored(hub["hub"]), stored(node["node"], "mirrors")
    small = repo.commit(readme="second\n")
    assert head() == small
    assert tips(hub, repo) == [large, small]
    assert stored(hub["hub"]) - sizes[0] < 2_000_000
    assert 0 < stored(node["node"], "mirrors") - sizes[1] < 20_000


def test_uncommitted_edits_are_mentioned_or_sent(hub, repo):
    repo.commit(**{".gitignore": "secret\n"})
    assert hub.ctl("spawn", "--repo", repo.path, "true").stderr == ""
    repo.write(readme="staged\n")
    repo.git("add", "readme")
    repo.write(readme="dirty\n", new="new\n", secret="secret\n")
    before = repo.files()

    result = hub.ctl("spawn", "--wait", "--repo", repo.path, "cat *")
    assert result.stdout == "first\n" and "uncommitted edits" in result.stderr
    assert "--include-dirty" in hub.json("spawn", "--repo", repo.path, "true")["note"]

    for _ in range(2):
        result = hub.ctl("spawn", "--wait", "--repo", repo.path, "--include-dirty", "cat *")
        assert result.stdout == "new\ndirty\n" and "uncommitted" not in result.stderr
    assert len(tips(hub, repo)) == 2
    assert repo.files() == before


def test_what_cannot_be_sent_is_explained(fleet, repo):
    repo.commit(readme="second\n")
    shallow = repo.clone(fleet.directory / "shallow", "--depth=1")

    for words, *options in (
        ("git fetch --unshallow", "--repo", shallow.path),
        ("no commit yet", "--repo", Repo.create(fleet.directory / "empty").path),
        ("not in a git checkout", "--repo", fleet.shared),
        ("no directory", "--repo", "./missing"),
        ("no branch, tag or commit 'missing'", "--repo", repo.path, "--ref", "missing"),
        ("go with HEAD", "--repo", repo.path, "--ref", "main~1", "--include-dirty"),
        ("need --repo", "--ref", "main"),
        ("per_task", "--repo", repo.path, "--isolation", "none"),
    ):
        assert words in fleet.hub.ctl("spawn", *options, "true", status=2).stderr
    assert fleet.hub.json("list")["agents"] == []


def test_fetch_follows_the_agent_but_spares_the_users_work(hub, repo):
    agent = edit(hub, repo)["agent_id"]
    branch = f"nfltr/{agent}"

    def fetch(status=0):
        errors = hub.ctl("fetch", agent, "--repo", repo.path, status=status).stderr
        return repo.git("rev-parse", branch), errors

    first, _ = fetch()
    repo.git("switch", branch)
    rewritten = follow_up(hub, agent, "git reset -q --hard HEAD~; echo again >readme; echo done")
    at, errors = fetch(status=None)
    assert at == first and "checked out" in errors

    repo.git("switch", "main")
    assert fetch() == (rewritten, "")

    repo.git("switch", branch)
    mine = repo.commit(mine="mine\n")
    repo.git("switch", "main")
    assert fetch() == (mine, "")

    latest = follow_up(hub, agent, "echo more >readme; echo done")
    at, errors = fetch(status=None)
    assert at == mine and f"git merge {latest}" in errors
    assert repo.git("show", f"{latest}:readme") == "more"


def test_fetch_and_diff_say_why_they_have_nothing(hub, repo, fleet):
    completion = edit(hub, repo)
    other = Repo.create(fleet.directory / "other")
    errors = hub.ctl("fetch", completion["agent_id"], "--repo", other.path, status=None).stderr
    assert f"started from {completion['base']}" in errors and other.refs() == {}

    agent = hub.run(EDIT, "--repo", repo.path)["agent_id"]
    for verb in "diff", "fetch":
        assert "--mutates-workspace" in hub.ctl(verb, agent, cwd=repo.path, status=None).stderr


def test_a_session_spawns_from_its_project_and_fetches_the_branches(hub, repo):
    hub.environment["CLAUDE_PROJECT_DIR"] = str(repo.path)
    session = Session(hub)
    base = repo.git("rev-parse", "HEAD")
    repo.write(scratch="unsent\n")
    constraints = {"workspace": {"repo": "."}, "mutates_workspace": True}

    one = session.call("spawn_agent", prompt="echo one >one; echo done", constraints=constraints)
    more = session.call("spawn_agents", prompts=["echo two >two; echo done"], constraints=constraints)
    assert "uncommitted edits" in one["note"] and more["note"] == one["note"]

    for agent, name in (one["agent_id"], "one"), (more["agent_ids"][0], "two"):
        (completion,) = session.wait(agent_ids=[agent])
        assert f"+{name}" in session.call("get_result", agent_id=agent, part="patch")["text"]
        result = session.call("fetch_branch", agent_id=agent)
        assert result == {"branch": f"nfltr/{agent}", "sha": completion["sha"], "base": base}
        repo.git("merge", "--no-edit", result["branch"])
    assert repo.git("ls-files").split() == ["one", "readme", "two"]

    shutil.rmtree(repo.path / ".git")
    for refusal in (
        session.refusal("fetch_branch", agent_id=agent),
        session.refusal("spawn_agent", prompt="true", constraints=constraints),
    ):
        assert "not in a git checkout" in refusal["message"]
    assert session.close() == 0


def test_a_relative_submodule_starts_from_the_local_repositorys_origin(fleet, repo):
    library = Repo.create(fleet.directory / "library")
    repo.add_submodule("lib", "../library", library.commit(code="from the library\n"))
    checkout = repo.clone(fleet.directory / "clone")
    fleet.add_node(AllowRepo=library.path)

    assert fleet.hub.run("cat lib/code", "--repo", checkout.path)["text"] == "from the library\n"


def test_an_agent_starts_from_a_clone_of_the_operators_checkout(fleet, repo):
    fleet.add_node(Workspace=repo.path)
    before = repo.files()
    completion = fleet.hub.run(f"cat readme; {EDIT}", "--mutates-workspace")

    assert (completion["text"], completion["pushed"]) == ("first\ndone\n", False)
    assert repo.files() == before
    assert "+edited" in fleet.hub.ctl("diff", completion["agent_id"]).stdout
