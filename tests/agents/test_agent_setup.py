"""The agents under test are the pinned ones, and the page names them."""

import json

import pytest
from agent_support import PACKAGES
from support import ROOT


@pytest.mark.parametrize(
    ("agent", "package"), [("claude", "@anthropic-ai/claude-code"), ("codex", "@openai/codex")]
)
def test_the_version_is_the_documented_one(sandbox, agent, package):
    version = json.loads((PACKAGES.parent / "package.json").read_text())["dependencies"][package]
    assert version in sandbox.run(agent, "--version").stdout
    assert version in (ROOT / "docs" / "agents.md").read_text(encoding="utf-8")
