"""Builds the manual and the API reference into build/site/html. Any warning is a failure.

The site has the repository's layout, so the same links work in both.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SITE = ROOT / "build" / "site"


def found(*patterns: str) -> list[str]:
    paths = (path for pattern in patterns for path in sorted(ROOT.glob(pattern)))
    return [path.relative_to(ROOT).as_posix() for path in paths]


def in_reading_order(pages: list[str]) -> list[str]:
    """The README, then the pages as its closing table lists them, then any that it leaves out."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    listed = [page for page in pages if f"]({page})" in readme]
    listed.sort(key=lambda page: readme.rindex(f"]({page})"))
    return list(dict.fromkeys(["README.md", *listed, *pages]))


def main() -> None:
    manual = in_reading_order(found("*.md", "docs/*.md"))
    reference = {Path(page).stem: page for page in found("docs/reference/*.md")}
    navigation = [*manual, {"API reference": [{n: reference[n]} for n in sorted(reference)]}]

    shutil.rmtree(SITE, ignore_errors=True)
    for file in [*manual, *reference.values(), *found("LICENSE", "docs/*.svg", "examples/*.*")]:
        (SITE / "pages" / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / file, SITE / "pages" / file)
    settings = {"INHERIT": "../../docs/site/settings.yml", "nav": navigation}
    (SITE / "mkdocs.yml").write_text(json.dumps(settings), encoding="utf-8")

    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    sys.exit(subprocess.run(command, cwd=SITE).returncode)


if __name__ == "__main__":
    main()
