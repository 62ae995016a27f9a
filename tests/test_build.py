"""Building the book without npm, and building the package."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest
from maialab_book import assets

from tests import toys


def copy(tmp_path, *names):
    for name in names:
        source = toys.ROOT / name
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, tmp_path / name)


@pytest.mark.slow
def test_without_npm_the_book_builds_with_still_figures_and_says_so(tmp_path):
    copy(tmp_path, "_config.yml", "_toc.yml", "chapters", "web")
    program = shutil.which("jupyter-book", path=sysconfig.get_path("scripts"))
    settings = os.environ | {"PATH": str(tmp_path), "PYTHONUTF8": "1"}
    done = subprocess.run([program, "build", "-W", tmp_path], env=settings, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "still figures in this build: npm was not found" in done.stdout
    page = (tmp_path / "_build/html/chapters/01-what-a-token-costs.html").read_text(encoding="utf-8")
    assert page.count("This explorer is a still figure") == 2 and "<maia-explorer" not in page
    assert "<math" in page and 'src="http' not in page and "mathjax" not in page.replace("mathjax_ignore", "")


def test_a_download_with_the_wrong_hash_is_not_kept(tmp_path):
    command = [sys.executable, "-c", "open('asset', 'w').write('tampered')"]
    with pytest.raises(assets.UnavailableError, match="expected hash"):
        assets._ensure(tmp_path / "asset", "sha256", bytes(32), command)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_wheel_carries_the_catalogs(tmp_path):
    copy(tmp_path, "pyproject.toml", "README.md", "LICENSE", "maialab")
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", "."]
    subprocess.run(command, cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = set(wheel.namelist())
    wanted = [
        path for path in (toys.ROOT / "maialab").rglob("*") if path.suffix in (".py", ".toml", ".typed", ".txt", ".csv")
    ]
    assert {path.relative_to(toys.ROOT).as_posix() for path in wanted} <= packed
