"""The package runs from outside the checkout. Its dependencies are those of this environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_compare_runs_from_an_installed_copy(tmp_path, way):
    def run(*command, **options):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=tmp_path, **options).stdout

    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("workbench", "cuda", "triton_kernels"):
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip, offline = (sys.executable, "-m", "pip"), ("--no-deps", "--no-index", "--no-build-isolation")
    if way == "wheel":
        run(*pip, "wheel", *offline, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m."],
        ):
            run("git", "-C", source, *command)
        package = f"git+file://{source}"
    run(*pip, "install", *offline, "--target", site, package)
    shutil.rmtree(source)

    environment = {**os.environ, "PYTHONPATH": str(site)}
    assert Path(
        run(sys.executable, "-c", "import workbench; print(workbench.__file__)", env=environment)
    ).is_relative_to(site)
    for path in (ROOT / "cuda").rglob("*"):
        assert (site / "workbench" / path.relative_to(ROOT)).exists()
    arguments = ["compare", "--shape", "4x40", "--dtype", "fp32", "--only", "cuda_fused,triton_fused", "--jobs", "1"]
    assert "Right on every element that they computed: cuda_fused, triton_fused" in run(
        sys.executable, "-m", "workbench", *arguments, env=environment
    )
