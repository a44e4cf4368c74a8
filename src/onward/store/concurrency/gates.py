"""The names of gates, and their sizes where those are set at run time: by an override, or by a breaker.

A gate is what a `waiting` job names in its row to say what holds it. Its name is `KIND:NAME`, and for one
value of a `per` argument `KIND:NAME:DIGEST`.
"""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple
from uuid import UUID

from onward.model.breaker_rules import Circuit
from onward.model.breakers import BreakerState
from onward.model.errors import UnreadableValue
from onward.model.limits import KEY_SUFFIX
from onward.model.task_spec import BreakerSpec, LimitSpec
from onward.model.turns import Turns
from onward.model.values import argument_fingerprint, encode, fingerprint
from onward.store.db.transaction import Row, Transaction

BREAKER, TENANT = "breaker:", "tenant:"
UNLIMITED = 2**31 - 1

CIRCUIT_COLUMNS = "gate, name, state, failures, failed_jobs, error, opened_at, wait, probe_at, allowed"

_KEEP = "ON CONFLICT (name) DO UPDATE SET turns = coalesce(onward_gates.turns, excluded.turns)"


class GateSize(NamedTuple):
    """How many slots a gate has now, in place of the number that the code declares."""

    size: int
    is_of_all_keys: bool = False  # it was set for the whole limit or breaker, and this gate is one key's
    probe_at: float | None = None  # of an open breaker
    failed_jobs: Sequence[str] = ()  # of an open breaker, which takes its probe from the other jobs first


def name_for(whole: str, spec: LimitSpec | BreakerSpec, args: str, inputs: Sequence[str]) -> str:
    """The gate that a job needs of the limit, rate or breaker whose own gate is `whole`."""
    if spec.per is None:
        return whole
    try:
        return f"{whole}:{argument_fingerprint(args, spec.per, spec.position, spec.default, inputs)}"
    except UnreadableValue:
        return f"{whole}:unreadable"  # its runner will fail it, and say why


def names_for_key(whole: str, key: object) -> list[str]:
    """The gates that an operator means by a key, or just `whole` for None. The first stands for them all.

    Typed text has no type, so a string, a whole number and a UUID that are written alike go together.
    """
    if key is None:
        return [whole]
    forms = [key]
    if isinstance(key, str | int | UUID) and not isinstance(key, bool):
        text = str.__str__(key) if isinstance(key, str) else str(int(key) if isinstance(key, int) else key)
        forms = [text]
        for kind in (int, UUID):
            with suppress(ValueError):
                if str(value := kind(text)) == text.lower():
                    forms.append(value)
    return [f"{whole}:{fingerprint(json.loads(encode(form, 'key')))}" for form in forms]


def whole_of(gate: str) -> str:
    """The gate of the whole limit, rate or breaker to which this one belongs."""
    return KEY_SUFFIX.sub("", gate)


def key_range(whole: str) -> tuple[str, str]:
    """Two names between which lie the gates of all keys. Use `whole_of` to tell them from others there."""
    return f"{whole}:", f"{whole};"


def load_circuit(row: Row) -> Circuit:
    """Builds a breaker's state from `CIRCUIT_COLUMNS`."""
    gate, name, state, failures, failed_jobs, *rest = row
    return Circuit(gate, name, BreakerState(state), failures, json.loads(failed_jobs), *rest)


def ask_circuits(tx: Transaction, gates: Collection[str]) -> Callable[[], dict[str, Circuit]]:
    """Starts reading the stored states of breakers. Call the result for them, by gate.

    A key of a breaker that is open as a whole gets the state of the whole.
    """
    if not gates:
        return dict
    sql = f"SELECT {CIRCUIT_COLUMNS} FROM onward_breakers WHERE gate IN (?names)"
    rows = tx.query_later(sql, _with_wholes(gates))

    def answer() -> dict[str, Circuit]:
        if not (stored := {circuit.gate: circuit for circuit in map(load_circuit, rows())}):
            return {}
        held = {gate: circuit for gate, circuit in stored.items() if circuit.by_hand}
        return {gate: found for gate in gates if (found := held.get(whole_of(gate)) or stored.get(gate))}

    return answer


def ask_sizes(tx: Transaction, gates: Collection[str]) -> Callable[[], dict[str, GateSize]]:
    """Starts reading the sizes that these gates were given at run time. Lock the gates first."""
    limits = [gate for gate in gates if gate.startswith(("limit:", "rate:"))]
    sql = "SELECT gate, size FROM onward_limit_overrides WHERE gate IN (?names)"
    override_rows = tx.query_later(sql, _with_wholes(limits)) if limits else list
    circuits = ask_circuits(tx, [gate for gate in gates if gate.startswith(BREAKER)])

    def answer() -> dict[str, GateSize]:
        sizes, overrides = {}, dict[str, int](override_rows())
        for gate in limits if overrides else ():
            if (size := overrides.get(gate, overrides.get(whole_of(gate)))) is not None:
                sizes[gate] = GateSize(size, gate not in overrides)
        for gate, circuit in circuits().items():
            if (size := circuit.size(tx.now)) is not None:
                failed_jobs = circuit.failed_jobs if circuit.state is BreakerState.OPEN else ()
                sizes[gate] = GateSize(size, circuit.gate != gate, circuit.probe_at, failed_jobs)
        return sizes

    return answer


def _with_wholes(gates: Iterable[str]) -> list[str]:
    return list({name for gate in gates for name in (gate, whole_of(gate))})


def first_turns(tenant: str) -> str | None:
    """The stored turns of a gate at which this tenant is first to wait. A gate without tenants has none."""
    return Turns(tenant).dump() if tenant else None


def keep_rows(tx: Transaction, tenant_by_gate: dict[str, str]) -> None:
    """Gives these locked gates, which declare no size, the row by which their waiting jobs are found."""
    rows = [(gate, UNLIMITED, first_turns(tenant)) for gate, tenant in tenant_by_gate.items()]
    tx.insert("onward_gates", "name, size, turns", rows, _KEEP)
