"""Turns a Markdown page into files and one script; tests/test_docs.py gives the rules."""

import re
import textwrap
from dataclasses import dataclass

FENCE = re.compile(
    r"^(?:[ ]*<!--\s*not run:\s*(?P<reason>\S[^\n]*?)\s*-->\s*\n)?"
    r"[ ]*(?P<fence>`{3,})[ ]*(?P<language>\w*)[^\n]*\n(?P<code>.*?)^[ ]*(?P=fence)",
    re.MULTILINE | re.DOTALL | re.IGNORECASE,
)
FILE_NAME = re.compile(r"# *((?:[\w-]+/)*[\w-]+\.py) *\n")
COMMAND = re.compile(r"^\$ +((?:\w+=\S+ +)*(?:onward|python3? +(?:-m onward|\S+\.py))\b(?:.*\\\n)*.*)", re.M)
QUOTED_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|\s#.*""")
PLACEHOLDER = re.compile(r"\b(?!UTC\b)[A-Z][A-Z_]+\b(?!=)")
SERVER_URL = re.compile(r"postgres(ql)?(\+\w+)?://")


@dataclass
class CodeBlock:
    """A fenced block of a page. `runs` is false if a "not run" comment comes before it."""

    language: str
    code: str
    line: int
    runs: bool


def blocks(text):
    """Yields the page's fenced blocks."""
    for found in FENCE.finditer(text):
        language = {"py": "python"}.get(found["language"].lower(), found["language"].lower())
        line = text.count("\n", 0, found.start("code")) + 1
        yield CodeBlock(language, textwrap.dedent(found["code"]), line, runs=not found["reason"])


def can_run(command):
    """Returns whether a command ends by itself and has no placeholder, such as ID, in it."""
    bare = QUOTED_OR_COMMENT.sub("", command)
    serves = re.search(r"\bonward +(worker|dashboard)\b", bare) and not re.search("--burst|--help", bare)
    return not serves and not PLACEHOLDER.search(bare)


def assemble(text):
    """Returns the named files, and a script whose line numbers are the page's."""
    files, script = {}, {}
    for block in blocks(text):
        if block.runs and block.language == "python":
            _refuse_servers(block.code, block.line)
            if named := FILE_NAME.match(block.code):
                files[named[1]] = files.get(named[1], "") + block.code + "\n"
            else:
                script.update(enumerate(block.code.split("\n"), block.line))
        elif block.runs and block.language == "console":
            script.update(_commands(block))
    return files, "".join(script.get(line, "") + "\n" for line in range(1, max(script, default=0) + 1))


def _commands(block):
    for found in COMMAND.finditer(block.code):
        if can_run(command := found[1]):
            line = block.line + block.code.count("\n", 0, found.start())
            _refuse_servers(command, line)
            # Guarded, because the runners of `app.worker()` import the script.
            run = f"__import__('subprocess').run({command!r}, shell=True, check=True)"
            yield line, f"if __name__ == '__main__': {run}"


def _refuse_servers(code, line):
    assert not SERVER_URL.search(code), (
        f"The example at line {line} names a PostgreSQL server, which is not the test's to reach. "
        "Put <!-- not run: needs a PostgreSQL server --> before its block."
    )
