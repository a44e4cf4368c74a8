"""Each kind of process imports only what it needs, and a supervisor imports all of that at its start."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import onward
from onward.model.values import encode

pytestmark = pytest.mark.slow

SLOW_LIBRARIES = "asyncio click ctypes dateutil decimal hashlib psycopg pydantic rich subprocess uuid"
FOR_OPERATORS = """
    onward.cli onward.client.bulk onward.client.controls onward.client.operations onward.model.info
    onward.store.concurrency onward.store.engine onward.store.queries onward.store.schedules onward.triggers
"""
ENQUEUE = """
from onward import App, Context
app = App("sqlite:///onward.db")

@app.task(timeout=60)
def pay(ctx: Context, amount: int): ...

pay.enqueue(5)
"""


def loaded_modules(code, folder=None):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    return subprocess.check_output(command, text=True, cwd=folder).split()


def among(modules, names):
    """Returns the modules that have one of these names, or are in a package that has."""
    return [module for module in modules if any(f"{module}.".startswith(f"{n}.") for n in names.split())]


def test_importing_the_package_loads_none_of_its_modules():
    assert among(loaded_modules("import onward"), "onward") == ["onward"]


def test_an_enqueue_loads_neither_the_engine_nor_a_slow_library(tmp_path):
    unwanted = (
        f"{SLOW_LIBRARIES} {FOR_OPERATORS} logging onward.execution onward.store.workflows onward.worker"
    )
    assert among(loaded_modules(ENQUEUE, tmp_path), unwanted) == []


def test_a_runner_starts_without_the_engine_or_a_slow_library():
    unwanted = f"{SLOW_LIBRARIES} {FOR_OPERATORS} onward.worker.pool onward.worker.supervisor"
    assert among(loaded_modules("import onward.worker.runner.main"), unwanted) == []


def test_the_embedded_worker_loads_none_of_the_workers_code():
    assert among(loaded_modules("import onward.client.embedded_worker"), "onward.worker") == []


def test_onwards_own_classes_are_found_although_nothing_has_imported_them():
    stored = encode(onward.JobStatus(onward.State.RUNNING, 2, None), "result")
    code = f"from onward.model.values import decode\nassert decode({stored!r}, None).attempt == 2"
    assert "onward.model.info" in loaded_modules(code)


def imports_inside_functions(module):
    path = Path(onward.__path__[0], *module.split(".")[1:])
    tree = ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text())
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    for node in (node for function in functions for node in ast.walk(function)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("onward"):
            folder = Path(onward.__path__[0], *node.module.split(".")[1:])
            for name in node.names:
                is_module = (folder / f"{name.name}.py").exists()
                yield f"{node.module}.{name.name}" if is_module else node.module


def test_a_supervisor_leaves_no_import_for_later_when_a_deploy_may_have_changed_the_files():
    loaded = among(loaded_modules("import onward.worker.supervisor.main"), "onward")
    late = {name for module in loaded for name in imports_inside_functions(module)} - set(loaded)
    assert late == {
        "onward.store.db.postgres.database",  # It opens one of these two before it takes a job.
        "onward.store.db.sqlite.database",
        "onward.model.code.callables",  # This checks a user's function, which a supervisor never has.
    }
