"""Writes a benchmark's result under reports/benchmarks/, with the machine that it came from."""

import os
import sys
from datetime import UTC, datetime
from pathlib import Path

import torch

from workbench.reporting.text import code_block, document
from workbench.workers.machine import describe_machine

FOLDER = Path("reports/benchmarks")


def require_gpu() -> None:
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")
    torch.cuda.set_stream(torch.cuda.Stream())  # graphs cannot be captured on the default one


def machine_suffix() -> str:
    return f"_{torch.cuda.get_device_name().split()[1].lower()}" if torch.cuda.is_available() else "_cpu"


def publish(name: str, title: str, *blocks: str, suffix: str = "") -> None:
    machine = describe_machine()
    versions = ", ".join(f"{package} {version}" for package, version in machine.versions.items())
    where = f"{machine.card or 'No GPU'}, {len(os.sched_getaffinity(0))} CPU cores; {versions}."
    command = code_block(" ".join([f"python -m benchmarks.{name}", *sys.argv[1:]]))
    text = document(f"# {title}", *blocks, f"{where} {datetime.now(UTC):%Y-%m-%d}.", command)
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / f"{name}{suffix}.md").write_text(text, encoding="utf-8")
    print(text)
