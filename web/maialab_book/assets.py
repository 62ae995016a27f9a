"""What the browser needs to run Python and draw: fetched with npm and pip, checked by hash, and served locally."""

import base64
import hashlib
import importlib.metadata
import io
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import simpy

import maialab


class UnavailableError(Exception):
    """An asset could not be had. The book then builds with still figures."""


@dataclass(frozen=True)
class NpmPackage:
    """A package's exact release, and the files to take from under one of its folders."""

    name: str
    version: str
    sha512: str
    root: str
    patterns: tuple[str, ...]

    @property
    def file(self) -> str:
        """The name that `npm pack` gives it."""
        return f"{self.name.removeprefix('@').replace('/', '-')}-{self.version}.tgz"


NPM_PACKAGES = (
    NpmPackage(
        "pyodide",
        "314.0.8",
        "74Wq1kXOC+CCEzAfxuRAO701nAcCMLjf8NrwvWpu8S41dVMXwXmLQ05dYB+F4e46AdnGo0oq7YHSVUpHsoarLQ==",
        "",
        ("pyodide.mjs", "pyodide.asm.*", "python_stdlib.zip", "pyodide-lock.json", "package.json"),
    ),
    NpmPackage(
        "@observablehq/plot",
        "0.6.19",
        "8Tg8+doIBDKTG6gL9Px7Tws+Tuni+bwjhaJufAKR3V8HFi2dtGQf57fH0UKwOrMYgjmEdX2PP1E4LIi7gyhgYw==",
        "dist/",
        ("plot.umd.min.js",),
    ),
    NpmPackage(
        "d3",
        "7.9.0",
        "e1U46jVP+w7Iut8Jt8ri1YsPOvFpg46k+K8TpCb0P+zjCkjkPnV7WzfDJzMHy1LnA+wj5pLT1wjO901gLXeEhA==",
        "dist/",
        ("d3.min.js",),
    ),
    NpmPackage(
        "mathjax",
        "3.2.2",
        "Bt+SSVU8eBG27zChVewOicYs7Xsdt40qm4+UpHyX7k0/O9NliPc+x77k1/FEsPsjKPZGJvtRZM1vO+geW0OhGw==",
        "es5/",
        ("tex-chtml-full.js", "output/chtml/fonts/woff-v2/*"),
    ),
)

# The only numpy on PyPI for this Pyodide is a release candidate.
NUMPY_VERSION = "2.6.0rc1"
NUMPY_PLATFORM = "pyemscripten_2026_0_wasm32"
NUMPY_FILE = f"numpy-{NUMPY_VERSION}-cp314-cp314-{NUMPY_PLATFORM}.whl"
NUMPY_SHA256 = "e716de8a724cf127b8a0accf200d13cc1f985021dfa99894085ea60c16755da8"

_TIMEOUT = 600


def fetch(cache: Path) -> None:
    """Make sure that the cache holds every asset, intact."""
    for package in NPM_PACKAGES:
        command = ["npm", "pack", "--silent", f"{package.name}@{package.version}"]
        _ensure(cache / package.file, "sha512", base64.b64decode(package.sha512), command)
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    command += [f"--platform={NUMPY_PLATFORM}", "--python-version=3.14", f"numpy=={NUMPY_VERSION}"]
    _ensure(cache / NUMPY_FILE, "sha256", bytes.fromhex(NUMPY_SHA256), command)


def _ensure(path: Path, algorithm: str, digest: bytes, command: list[str]) -> None:
    def intact(candidate: Path) -> bool:
        return candidate.is_file() and hashlib.new(algorithm, candidate.read_bytes()).digest() == digest

    if intact(path):
        return
    program = shutil.which(command[0])
    if program is None:
        raise UnavailableError(f"{command[0]} was not found. Install Node.js and build again for live ones.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        try:
            subprocess.run([program, *command[1:]], cwd=scratch, capture_output=True, check=True, timeout=_TIMEOUT)
        except (subprocess.SubprocessError, OSError):
            raise UnavailableError(f"`{' '.join(command)}` failed. Is the network there?") from None
        if not intact(Path(scratch, path.name)):
            raise UnavailableError(f"the download of {path.name} does not have the expected hash.")
        Path(scratch, path.name).replace(path)


def install(cache: Path, vendor: Path) -> None:
    """Unpack the files that the site serves, with their licences."""
    for package in NPM_PACKAGES:
        wanted = ["LICENSE", *(package.root + pattern for pattern in package.patterns)]
        with tarfile.open(cache / package.file) as archive:
            for member in archive:
                name = member.name.removeprefix("package/")
                if any(fnmatch(name, pattern) for pattern in wanted) and (content := archive.extractfile(member)):
                    target = vendor / package.name.rpartition("/")[2] / name.removeprefix(package.root)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(content.read())
    shutil.copyfile(cache / NUMPY_FILE, vendor / NUMPY_FILE)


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
