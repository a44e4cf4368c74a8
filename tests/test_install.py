"""Onward, installed away from this checkout with none of its extras, runs its demo."""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def lend_requirements(distribution, site):
    """Links in this environment's copies of what it requires, so that nothing has to be downloaded."""
    for requirement in map(Requirement, distribution.requires or ()):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            needed = metadata.distribution(requirement.name)
            for name in {file.parts[0] for file in needed.files} - {"..", "__pycache__"}:
                if not (site / name).exists():
                    (site / name).symlink_to(needed.locate_file(name))
            lend_requirements(needed, site)


def as_wheel(source):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)  # by way of a source archive
    return next(source.glob("dist/*.whl"))


def as_git_url(source):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    run("git", *identity, "commit", "--no-verify", "-m", "Snapshot", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("packed", [as_wheel, as_git_url])
def test_the_installed_demo_runs(packed, tmp_path):
    source, home = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "examples", source / "examples", symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    wheels = tmp_path / "wheels"
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    offline = ("--no-index", "--no-deps")
    run(*pip, "wheel", *offline, "--no-build-isolation", "-w", wheels, packed(source), cwd=tmp_path)
    run(sys.executable, "-m", "venv", "--without-pip", home, cwd=tmp_path)
    run(
        *pip,
        "--python",
        home / "bin/python",
        "install",
        "--no-compile",
        *offline,
        *wheels.glob("*.whl"),
        cwd=tmp_path,
    )
    shutil.rmtree(source)
    site = next(home.glob("lib/python*/site-packages"))
    lend_requirements(metadata.Distribution.at(next(site.glob("onward-*.dist-info"))), site)

    assert "Every order was charged exactly once" in run(home / "bin/onward", "demo", cwd=tmp_path)
    assert (site / "onward/py.typed").exists()
    dashboard = subprocess.run(
        [home / "bin/onward", "demo", "--dashboard"], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert (dashboard.returncode, dashboard.stderr.count("\n")) == (1, 1), dashboard.stderr
    assert "onward[dashboard]" in dashboard.stderr
