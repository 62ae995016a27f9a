"""What the browser needs to run Python and draw. npm and pip fetch it and check its hashes, and the site serves it."""

import hashlib
import importlib.metadata
import io
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import simpy

import maialab

PINS = ("package.json", "package-lock.json", "requirements.txt")
# For each npm package: one of its folders, and the files to serve from under it.
SERVED = {
    "pyodide": (".", ["pyodide.mjs", "pyodide.asm.*", "python_stdlib.zip", "pyodide-lock.json", "package.json"]),
    "@observablehq/plot": ("dist", ["plot.umd.min.js"]),
    "d3": ("dist", ["d3.min.js"]),
    "mathjax": ("es5", ["tex-chtml-full.js", "output/chtml/fonts/woff-v2/*"]),
}

_NPM_CI = ["ci", "--ignore-scripts", "--no-audit", "--no-fund"]
_PIP_DOWNLOAD = [
    *["-m", "pip", "download", "--require-hashes", "--requirement=requirements.txt", "--no-deps"],
    *["--only-binary=:all:", "--platform=pyemscripten_2026_0_wasm32", "--python-version=3.14"],
]
_TIMEOUT = 600  # seconds


class UnavailableError(Exception):
    """An asset could not be had. The book then builds with still figures."""


def fetch(web: Path, cache: Path) -> Path:
    """A folder with what the files in `web` pin, fetched unless the cache has it."""
    folder = cache / hashlib.sha256(b"".join((web / name).read_bytes() for name in PINS)).hexdigest()[:12]
    if (folder / "complete").exists():
        return folder
    if not (npm := shutil.which("npm")):
        raise UnavailableError("npm was not found. Install Node.js and build again for live ones.")
    folder.mkdir(parents=True, exist_ok=True)
    for name in PINS:
        shutil.copyfile(web / name, folder / name)
    for client, command in {"npm": [npm, *_NPM_CI], "pip": [sys.executable, *_PIP_DOWNLOAD]}.items():
        try:
            subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=_TIMEOUT)
        except (subprocess.SubprocessError, OSError) as error:
            said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip()
            raise UnavailableError(f"{client} failed. Is the network there?\n{said or error}") from None
    (folder / "complete").touch()
    return folder


def numpy_wheel(fetched: Path) -> Path:
    """numpy, built for the browser."""
    return next(fetched.glob("numpy-*.whl"))


def install(fetched: Path, vendor: Path) -> None:
    """Copy out the files that the site serves, with their licences."""
    for name, (subfolder, patterns) in SERVED.items():
        package = fetched / "node_modules" / name
        files = {path.name: path for path in package.glob("LICENSE")}
        for pattern in patterns:
            files |= {str(path.relative_to(package / subfolder)): path for path in (package / subfolder).glob(pattern)}
        for served_as, path in files.items():
            target = vendor / package.name / served_as
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    shutil.copy(numpy_wheel(fetched), vendor)


class Archive(NamedTuple):
    """A file for the site."""

    name: str
    data: bytes


def _simpy() -> Iterator[tuple[str, bytes]]:
    """The installed SimPy, which is pure Python, with its licence."""
    root = Path(simpy.__file__).parent
    yield from ((path.relative_to(root.parent).as_posix(), path.read_bytes()) for path in sorted(root.rglob("*.py")))
    for file in importlib.metadata.files("simpy") or ():
        if file.name.startswith("LICENSE"):
            yield f"simpy/{file.name}", file.read_binary()


def package_archive() -> Archive:
    """The layers of maialab that run in the browser, named by their content so that no stale copy is cached."""
    root = Path(maialab.__file__).parent
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(root.rglob("*")):
            wanted = path.suffix in (".py", ".toml") or path.parent.name == "data"
            if wanted and path.relative_to(root).parts[0] not in ("views", "cli"):
                entry = zipfile.ZipInfo(path.relative_to(root.parent).as_posix())
                archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
        for name, data in _simpy():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return Archive(f"maialab-{hashlib.sha256(buffer.getvalue()).hexdigest()[:12]}.zip", buffer.getvalue())
