"""The files in a folder or a zip, and in the zips inside it. Nothing is extracted."""

import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from maialab._support import files
from maialab._support.errors import InputError

MAX_ZIP_DEPTH = 4
# Files and bytes, with those of the zips inside. The smaller limits stop one student's zip from spoiling a download.
ZIP_LIMITS = (200_000, 4 * 10**9)
INNER_ZIP_LIMITS = (20_000, 500 * 10**6)

_READ = (".json", ".ipynb", ".yml", ".csv")
_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini"}
_ENCRYPTED = 0x1
_NAMED_IN_UTF8 = 0x800
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, ValueError, OverflowError)


class Upload(NamedTuple):
    """A file, by its path through folders and zips.

    Attributes:
        data: Its bytes, if it is of a kind that is read.
        fault: Why it could not be read, if it could not.
    """

    name: str
    data: bytes | None = None
    fault: str = ""


@dataclass
class _Allowance:
    """What may still be unpacked from a zip."""

    most_files: int
    most_bytes: int
    outer: "_Allowance | None" = None
    files: int = 0
    size: int = 0

    def spend(self, files: int, size: int) -> None:
        self.files += files
        self.size += size
        if self.files > self.most_files or self.size > self.most_bytes:
            limit = f"{self.most_files:,} files and {self.most_bytes // 10**6:,} MB"
            raise InputError(f"this zip holds more than the limit of {limit}.")
        if self.outer:
            self.outer.spend(files, size)


def read_uploads(source: Path, skip: Sequence[Path], progress: Callable[[int, int], None]) -> Iterator[Upload]:
    """Every file that someone may have handed in, apart from those to `skip`."""
    if not source.exists():
        raise InputError(f"{source}: there is no such folder or zip.")
    if source.is_dir():
        yield from _in_folder(source, {os.path.realpath(path) for path in skip}, progress)
    elif source.suffix.lower() == ".zip":
        with files.error_context(source):
            yield from _in_zip(source, "", 1, _Allowance(*ZIP_LIMITS), progress)
    else:
        yield from _on_disk(source, source.name)


def _is_litter(name: str) -> bool:
    """Whether a file was added by an operating system or an editor."""
    return any((part.startswith(".") and part != "..") or part.lower() in _LITTER for part in PurePosixPath(name).parts)


def _in_folder(folder: Path, skip: set[str], progress: Callable[[int, int], None]) -> Iterator[Upload]:
    # A folder that is not searched stays in the list, to be reported.
    paths = [path for path in folder.rglob("*") if path.is_symlink() or not _is_searchable(path)]
    for done, path in enumerate(sorted(paths)):
        progress(done, len(paths))
        name = path.relative_to(folder).as_posix()
        if not _is_litter(name) and os.path.realpath(path) not in skip:
            yield from _on_disk(path, name)


def _is_searchable(path: Path) -> bool:
    return os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK)


def _on_disk(path: Path, name: str) -> Iterator[Upload]:
    try:
        if not path.is_file():
            raise InputError("this is neither a file nor a folder that can be searched.")
        if path.suffix.lower() == ".zip":
            yield from _in_zip(path, f"{name}/", 1, _Allowance(*ZIP_LIMITS))
        elif path.suffix.lower() in _READ:
            yield Upload(name, _read(lambda: path.open("rb"), path.stat().st_size, files.MAX_FILE_BYTES))
        else:
            yield Upload(name)
    except InputError as error:
        yield Upload(name, fault=str(error))


def _read(opener: Callable[[], IO[bytes]], size: int, limit: int) -> bytes:
    if size > limit:
        raise InputError(f"the file is larger than the limit of {limit // 10**6} MB.")
    try:
        with opener() as file:
            # A zip may understate a size, so no more is unpacked than it states.
            return file.read(size)
    except _DAMAGE as error:
        raise InputError(f"it cannot be read ({error}).") from None


def _in_zip(
    source: Path | IO[bytes],
    prefix: str,
    depth: int,
    allowance: _Allowance,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Iterator[Upload]:
    try:
        archive = zipfile.ZipFile(source)
    except _DAMAGE as error:
        raise InputError(f"this zip cannot be read ({error}).") from None
    with archive:
        allowance.spend(len(archive.infolist()), 0)
        members = [(_member_name(member), member) for member in archive.infolist()]
        members = [(name, member) for name, member in members if name and name[-1] != "/" and not _is_litter(name)]
        if not members:
            raise InputError("this zip holds no files, or only hidden ones.")
        for done, (name, member) in enumerate(sorted(members, key=lambda pair: pair[0])):
            progress(done, len(members))
            try:
                yield from _in_member(archive, member, prefix + name, depth, allowance)
            except InputError as error:
                # If it was this zip's allowance that ran out, the rest of it is not read.
                allowance.spend(0, 0)
                yield Upload(prefix + name, fault=str(error))


def _member_name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    if not member.flag_bits & _NAMED_IN_UTF8:
        # Many programs write UTF-8 without saying so.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode("utf-8")
    return name


def _in_member(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str, depth: int, allowance: _Allowance
) -> Iterator[Upload]:
    is_zip = name.lower().endswith(".zip")
    if not is_zip and not name.lower().endswith(_READ):
        yield Upload(name)
        return
    if member.flag_bits & _ENCRYPTED:
        raise InputError("it is encrypted.")
    # Python unpacks the other methods with no bound on their size.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError("it is compressed by another method than the usual Deflate.")
    if is_zip and depth == MAX_ZIP_DEPTH:
        raise InputError(f"zips are nested deeper than the limit of {MAX_ZIP_DEPTH}.")
    limit = INNER_ZIP_LIMITS[1] if is_zip else files.MAX_FILE_BYTES
    allowance.spend(0, member.file_size if member.file_size <= limit else 0)
    data = _read(lambda: archive.open(member), member.file_size, limit)
    if is_zip:
        yield from _in_zip(io.BytesIO(data), f"{name}/", depth + 1, _Allowance(*INNER_ZIP_LIMITS, allowance))
    else:
        yield Upload(name, data)
