"""Reads and writes run.jsonl. Each line is on the disk before the next case starts."""

import dataclasses
import fcntl
import json
import os
from pathlib import Path
from types import UnionType
from typing import Any, Self, get_args, get_origin

from workbench.errors import EnvironmentFailure, UsageError
from workbench.runs.records import FORMAT, Header, Record, Run, Study
from workbench.timing.samples import FLOOR, TWIN
from workbench.validation.verdict import STATUSES

FILE_NAME = "run.jsonl"
MAX_BYTES = 1 << 30


def _typed(kind: Any, value: Any) -> Any:
    """Rebuilds a value of this type from its JSON form, or raises TypeError."""
    arguments = get_args(kind)
    if isinstance(kind, UnionType):
        return None if value is None else _typed(arguments[0], value)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        stored = _typed(dict, value)
        return kind(**{f.name: _typed(f.type, stored[f.name]) for f in dataclasses.fields(kind) if f.name in stored})
    if get_origin(kind) is tuple:
        return tuple(_typed(arguments[0], item) for item in _typed(list, value))
    if get_origin(kind) is dict:
        return {key: _typed(arguments[1], item) for key, item in _typed(dict, value).items()}
    if not isinstance(value, int | float if kind is float else kind):
        raise TypeError(f"expected {kind.__name__}, found {str(value)[:40]!r}")
    return value


def _parse(line: bytes, is_first: bool) -> Header | Record | Study:
    stored = _typed(dict, json.loads(line))
    if is_first and _typed(int, stored.get("format")) > FORMAT:
        raise UsageError(f"has format {stored['format']}, and this version reads up to {FORMAT}: upgrade the workbench")
    item: Header | Record | Study = _typed(Header if is_first else Study if "study" in stored else Record, stored)
    if isinstance(item, Record):
        _check(item)
    return item


def _check(record: Record) -> None:
    for verdict in record.verdicts.values():
        if verdict.status not in STATUSES:
            raise ValueError(f"{verdict.status!r} is no status")
    if samples := record.samples:
        series = samples.block_us.values()
        is_whole = samples.block_us.keys() == {FLOOR, TWIN, samples.twin_of, *samples.host_us}
        if (
            not is_whole
            or len({len(times) for times in series}) != 1
            or not all(len(t) > 1 and min(t) > 0 for t in series)
        ):
            raise ValueError("its times are incomplete")


def _read(path: Path) -> tuple[Run | None, int]:
    """The run, if it has a header, and how many of the file's bytes are whole lines."""
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB for a run")
    run, sound = None, 0
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                item = _parse(line, run is None) if line.strip() else None
            except UsageError as error:
                raise UsageError(f"{path} {error}") from None
            except (TypeError, ValueError) as error:
                if not line.endswith(b"\n"):
                    break  # torn by a crash or a full disk
                raise UsageError(f"{path} is damaged at line {number}: {error}") from None
            sound += len(line)
            if isinstance(item, Header):
                run = Run(item, {})
            elif run and item:
                _add(run, item)
    return run, sound


def _add(run: Run, item: Record | Study) -> None:
    if isinstance(item, Record):
        run.records[item.case] = item  # a case that was tried again replaces its first record
    else:
        run.studies[item.study] = item


def read_run(place: Path) -> Run:
    """`place` is a run folder, or its run.jsonl."""
    path = place / FILE_NAME if place.is_dir() else place
    if not path.is_file() or path.suffix != ".jsonl":
        raise UsageError(f"{place} is not a run folder: give the folder that holds {FILE_NAME}")
    run, _ = _read(path)
    if run is None:
        raise UsageError(f"{path} is damaged: it has no header")
    return run


class RunFile:
    """A run that is being written. It is locked, so that two processes cannot mix their lines."""

    def __init__(self, folder: Path, resume: bool, overwrite: bool) -> None:
        self.folder, self.path = folder, folder / FILE_NAME
        self.run: Run | None = None
        self._sound = 0
        try:
            self._made_folder = not folder.exists()
            folder.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("a+b", buffering=0)
        except OSError as error:
            raise EnvironmentFailure(f"cannot write to {folder}: {error.strerror}") from None
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another run is writing to {folder}") from None
        if resume:
            self.run, self._sound = _read(self.path)
        elif self.path.stat().st_size and not overwrite:
            raise UsageError(f"{folder} already holds a run: add --resume or --overwrite, or choose another --out")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.path.exists() and self.path.stat().st_size == 0:
            self.path.unlink()
            if self._made_folder and not any(self.folder.iterdir()):
                self.folder.rmdir()
        self._file.close()

    def start(self, header: Header) -> Run:
        """Drops a torn line, or on request an earlier run. Until now nothing on the disk has changed."""
        self._file.truncate(self._sound)
        if self.run is None:
            self._write(header)
            self.run = Run(header, {})
        elif os.pread(self._file.fileno(), 1, self._sound - 1) != b"\n":
            self._file.write(b"\n")
        return self.run

    def append(self, item: Record | Study) -> None:
        assert self.run is not None
        self._write(item)
        _add(self.run, item)

    def _write(self, item: Header | Record | Study) -> None:
        line = json.dumps(dataclasses.asdict(item), separators=(",", ":")).encode() + b"\n"
        try:
            while line:
                line = line[self._file.write(line) :]
            os.fsync(self._file.fileno())
        except OSError as error:
            raise EnvironmentFailure(
                f"cannot write to {self.path}: {error.strerror}; --resume goes on from here"
            ) from None
