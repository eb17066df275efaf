"""Stores each finished step of a run, so that resuming repeats none."""

import hashlib
import time
from typing import Any, Literal

import msgspec

from babi_common.errors import InputError, NotFoundError
from babi_common.flows.graph import Flow, Step
from babi_common.session.database import Database


class Result(msgspec.Struct, frozen=True, omit_defaults=True):
    state: Literal["done", "bypassed", "given_up"]
    """Bypassed by a condition, or given up after failing."""
    value: Any = None
    fingerprint: str = ""


class RunRecord(msgspec.Struct, frozen=True):
    path: str
    workspace: str
    input: str


def fingerprint(step: Step) -> str:
    """Covers what a step's result depends on, but not how hard it is tried."""
    spec = step.spec
    what = [
        spec.prompt,
        spec.role,
        spec.agent,
        spec.when,
        spec.flow,
        spec.conversation,
        step.schema,
    ]
    return hashlib.sha256(msgspec.json.encode(what, enc_hook=str)).hexdigest()[:16]


def find_run(database: Database, run_id: str) -> RunRecord | None:
    rows = database.read("SELECT body FROM flow_runs WHERE id=?", run_id)
    return msgspec.json.decode(rows[0][0], type=RunRecord) if rows else None


class Journal:
    def __init__(
        self, database: Database, run_id: str, flow: Flow, workspace: str, text: str | None
    ) -> None:
        """Begin the run `run_id` with the input `text`, or take it up again."""
        self._database, self._run_id = database, run_id
        record = find_run(database, run_id)
        if record is None:
            if text is None:
                raise NotFoundError(f"There is no workflow run {run_id!r}.")
            record = RunRecord(str(flow.path), workspace, text)
            with database.transaction() as connection:
                row = (run_id, time.time(), msgspec.json.encode(record))
                connection.execute("INSERT INTO flow_runs VALUES (?,?,?)", row)
        self.input = record.input
        rows = database.read("SELECT name, body FROM flow_steps WHERE run_id=?", run_id)
        self.results = {row[0]: msgspec.json.decode(row[1], type=Result) for row in rows}
        self._refuse_changes(record, flow, workspace, text)

    def save(self, name: str, result: Result) -> None:
        with self._database.transaction() as connection:
            row = (self._run_id, name, msgspec.json.encode(result))
            connection.execute("INSERT INTO flow_steps VALUES (?,?,?)", row)
        self.results[name] = result

    def _refuse_changes(
        self, record: RunRecord, flow: Flow, workspace: str, text: str | None
    ) -> None:
        """A step that has not finished may be mended before resuming. Nothing else may change."""
        run = f"Run {self._run_id}"
        if (record.path, record.workspace) != (str(flow.path), workspace):
            raise InputError(f"{run} is of {record.path}, in the workspace {record.workspace}.")
        if text not in (None, record.input):
            raise InputError(f"{run} began with another input. Resume it without one.")
        for name, step in flow.walk() if self.results else ():
            if name in self.results and self.results[name].fingerprint != fingerprint(step):
                raise InputError(f"{run} cannot go on: `{name}` has changed since it finished.")
