"""Building the book without npm, and building the package."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import nbformat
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


@pytest.mark.slow
def test_with_a_repository_a_chapter_gets_launch_links_and_installs_from_there(tmp_path):
    url, name = "https://github.com/owner/book", "chapters/one.ipynb"
    copy(tmp_path, "web")
    config = (toys.ROOT / "_config.yml").read_text(encoding="utf-8")
    (tmp_path / "_config.yml").write_text(re.sub(r"(?m)^  url: .*", f"  url: {url}", config), encoding="utf-8")
    (tmp_path / "_toc.yml").write_text("format: jb-book\nroot: chapters/one\n", encoding="utf-8")
    (tmp_path / "chapters").mkdir()
    cells = [nbformat.v4.new_markdown_cell("# One"), nbformat.v4.new_code_cell("import maialab")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / name)
    refresh = [sys.executable, toys.ROOT / "tools/refresh.py", tmp_path / name]
    subprocess.run(refresh, check=True)
    subprocess.run([*refresh, "--check"], check=True)
    assert f"git+{url}" in nbformat.read(tmp_path / name, as_version=4).cells[1].source
    program = shutil.which("jupyter-book", path=sysconfig.get_path("scripts"))
    subprocess.run([program, "build", "-W", tmp_path], env=os.environ | {"PATH": str(tmp_path)}, check=True)
    page = (tmp_path / "_build/html/chapters/one.html").read_text(encoding="utf-8")
    assert f"colab.research.google.com/github/owner/book/blob/main/{name}" in page
    assert "mybinder.org/v2/gh/owner/book/main" in page and "find_spec" not in page
