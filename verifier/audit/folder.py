"""Writes an audit's folder, whole or not at all."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from verifier.core.audit.files import (
    GIT_ATTRIBUTES,
    MANIFEST,
    NO_CONVERSION,
    Manifest,
    files_in,
    sha256_of,
)
from verifier.core.audit.record import FORMAT, File
from verifier.runtime.errors import BadInputError

_SCRATCH_PREFIX, _LOCK = ".verifier-", "lock"


def write_manifest(folder: Path) -> None:
    put(folder, GIT_ATTRIBUTES, NO_CONVERSION)
    manifest = Manifest(format=FORMAT, sha256={name: sha256_of(folder / name) for name in files_in(folder)})
    put(folder, MANIFEST, manifest.model_dump_json(indent=1).encode() + b"\n")


def put(folder: Path, name: str, content: bytes) -> str:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)
    return name


def copy(source: Path, folder: Path, name: str) -> File:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return File(path=name, sha256=sha256_of(Path(shutil.copyfile(source, folder / name))))


def _check_replaceable(folder: Path, inputs: Sequence[Path], force: bool) -> None:
    """Checks that the folder is new or empty, or with `force` an earlier audit that is unchanged."""
    with _reporting(folder):
        if not folder.exists():
            return
        if not folder.is_dir():
            raise BadInputError("this is a file, and an audit is a folder", folder)
        if Path.cwd().is_relative_to(folder.resolve()):
            raise BadInputError("an audit needs a folder of its own, not the one you are in", folder)
        if not any(folder.iterdir()):
            return
        try:
            listed = Manifest.model_validate_json((folder / MANIFEST).read_bytes()).sha256
        except (FileNotFoundError, ValidationError):
            raise BadInputError("this folder is not empty and not an audit; choose another", folder) from None
        if not force:
            raise BadInputError("this is an earlier audit; choose another folder, or add --force", folder)
        if any(_leads_through(source, folder.resolve()) for source in inputs):
            raise BadInputError("this folder holds an input of the audit; choose another", folder)
        for name in files_in(folder):
            # A report that was signed in place has changed.
            if name not in listed or sha256_of(folder / name) != listed[name]:
                problem = f"{name} was added or changed after that audit, and would be lost"
                raise BadInputError(f"{problem}; move it away, or choose another folder", folder)


def _leads_through(path: Path, folder: Path) -> bool:
    """Tells whether the file, or a link on the way to it, is in the folder."""
    return path.exists() and any(link.resolve().is_relative_to(folder) for link in (path, *path.parents))


@contextmanager
def drafting(folder: Path, inputs: Sequence[Path], force: bool) -> Iterator[Path]:
    """Yields an empty folder, which replaces `folder` if the block ends without an error."""
    _check_replaceable(folder, inputs, force)
    target = folder.resolve()
    with _reporting(folder):
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(target.parent)
        with (
            tempfile.TemporaryDirectory(dir=target.parent, prefix=_SCRATCH_PREFIX) as scratch,
            FileLock(Path(scratch, _LOCK)),
        ):
            draft, earlier = Path(scratch, "draft"), Path(scratch, "earlier")
            draft.mkdir()
            yield draft
            _check_replaceable(folder, inputs, force)  # Minutes may have passed.
            try:
                if target.exists():
                    target.rename(earlier)
                draft.rename(target)
            finally:
                if earlier.exists() and not target.exists():
                    earlier.rename(target)


def _remove_abandoned_drafts(parent: Path) -> None:
    """Removes what killed audits left. A running one holds its lock from before it makes its draft.

    A folder with `earlier` stays, since that may be the only copy of the audit that was being replaced.
    """
    for draft in parent.glob(f"{_SCRATCH_PREFIX}*/draft"):
        scratch = draft.parent
        if (scratch / _LOCK).is_file() and not (scratch / "earlier").exists():
            with suppress(OSError):  # That includes the time-out on a lock that is held.
                FileLock(scratch / _LOCK, timeout=0).acquire().lock.release()
                shutil.rmtree(scratch)


@contextmanager
def _reporting(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInputError(f"cannot write the audit: {error.strerror or error}", folder) from error
