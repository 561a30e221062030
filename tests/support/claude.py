"""The pinned Claude Code executable. Tests never use one that is installed on the machine."""

from support.source import SOURCE

PACKAGES = SOURCE / "tests" / "node_modules" / "@anthropic-ai"
API_KEY = "sk-ant-api03-made-up-for-tests"
SUBSCRIPTION_TOKEN = "sk-ant-oat01-made-up-for-tests"


def executable():
    """Returns its path. It is a single file that needs no Node.js, so it can be copied to a test host."""
    # The package's bin/ holds only a placeholder where npm is set to skip install scripts.
    for path in sorted(PACKAGES.glob("claude-code-linux-*/claude")):
        if not path.parent.name.endswith("-musl"):
            return path
    raise FileNotFoundError("Claude Code is not installed for the tests. Run: npm ci --prefix tests")


def environment(api_url, home):
    """The whole environment for running it directly against a scripted API."""
    return {
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "HOME": str(home),
        "ANTHROPIC_BASE_URL": api_url,
        "ANTHROPIC_API_KEY": API_KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


def node_settings(api_url):
    """Those of a node that runs it against a scripted API."""
    return {
        "Harness": "claude-code",
        "ClaudePath": executable(),
        "AgentEnvironment": [f"ANTHROPIC_BASE_URL={api_url}", f"ANTHROPIC_API_KEY={API_KEY}"],
    }
