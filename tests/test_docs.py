"""Every example in the README and the docs runs, a page at a time, in a scratch folder on default SQLite.

- The page's `python` blocks make one script, page.py, whose line numbers are the page's.
- A block that opens with a file name, such as `# shop.py`, is appended to that file instead.
  These files are complete before the script starts.
- In `console` blocks, `$ onward ...` and `$ python FILE.py` run at their place in the script, and must
  exit 0. Left out are those that serve for ever or hold an unquoted UPPERCASE placeholder.
- `<!-- not run: the reason -->` before a block keeps it from running. Python is still compiled.
"""

import ast
import os
import re
import sys
from pathlib import Path

import pytest

from tests.support import pages
from tests.support.processes import Process

ROOT = Path(__file__).parent.parent
PAGES = [str(path.relative_to(ROOT)) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]]


def run_examples(text, folder):
    for block in pages.blocks(text):
        if block.language == "python":
            compile("\n" * (block.line - 1) + block.code, "page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    files, script = pages.assemble(text)
    for name, code in (files | {"page.py": script}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(code, encoding="utf-8")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with Process([sys.executable, "page.py"], log=folder / "page.log", cwd=folder, env=env) as process:
        assert process.wait(timeout=150) == 0, process.output
    return process.output


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path):
    run_examples((ROOT / page).read_text(encoding="utf-8"), tmp_path)


@pytest.mark.slow
def test_files_code_and_commands_run_in_page_order(tmp_path):
    page = """
        ```python
        # shop.py
        print("second")
        ```
        ```python
        print("first", flush=True)
        ```
        ```console
        $ python shop.py
        second
        $ onward worker shop:app
        $ onward show JOB_ID
        ```
        <!-- not run: it would fail -->

        ```python
        raise SystemExit(1)
        ```
        ```python
        print("third")
        ```
    """
    assert run_examples(page, tmp_path).split() == ["first", "second", "third"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("Text\n\n```python\n1 / 0\n```", r'page\.py", line 4'),
        ("```console\n$ onward no-such-command\n```", "non-zero exit status"),
        ("<!-- not run: -->\n```python\n1 / 0\n```", "ZeroDivisionError"),
        ("<!-- not run: a sketch -->\n```python\ndef\n```", "invalid syntax"),
    ],
)
def test_a_broken_example_fails(page, complaint, tmp_path):
    with pytest.raises((AssertionError, SyntaxError), match=complaint):
        run_examples(page, tmp_path)


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_source_files_that_a_page_names_exist(page):
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / page).read_text())
    roots = [ROOT, ROOT / "src/onward", ROOT / "src/onward/worker", ROOT / "src/onward/execution"]
    roots.append(ROOT / "src/onward/store/db")
    assert paths and [path for path in paths if not any((root / path).exists() for root in roots)] == []


def prose_of(path):
    return re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", prose_of(path), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page for page in PAGES[1:] if f"({page}" not in readme] == []
