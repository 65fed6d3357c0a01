"""Opens a stored audit for a recheck. It supplies the spec and the report that the core then checks."""

from typing import TYPE_CHECKING

from verifier.audit import software
from verifier.audit.scope import scope_of
from verifier.core.audit.files import Files
from verifier.core.audit.stored import StoredAudit
from verifier.core.certificate.format import RejectedError
from verifier.runtime.caching import cached_property
from verifier.spec.load import load_copied_spec

if TYPE_CHECKING:
    from verifier.spec.trace import Trace


class LoadedAudit(StoredAudit):
    """A stored audit whose model has passed the guard, and whose scope is what its spec says."""

    def __init__(self, files: Files) -> None:
        super().__init__(files, load_copied_spec)
        scope, not_stored = scope_of(self.spec, self.is_format1), list[str]()
        if self.is_format1:
            from verifier.core.audit.format1 import ADDED_TO_SCOPE

            not_stored += ADDED_TO_SCOPE
        for part, expected in scope:
            if part not in not_stored and getattr(self.report.scope, part) != expected:
                raise RejectedError(f"the report and the spec differ in their {part}")
        self.report = self.report.model_copy(update={"scope": scope})
        self.is_by_this_software = (
            not self.is_format1 and self.report.identity.versions == software.versions()
        )
        """The report says so. One that says otherwise gains nothing: its verdicts are then proved again."""

    @cached_property
    def trace(self) -> "Trace | None":
        identity = self.report.identity
        if identity.trace is None:
            return None
        from verifier.audit.version1_trace import read_as_format1
        from verifier.spec.logged_outputs import read_with_outputs

        read = read_as_format1 if self.is_format1 else read_with_outputs
        return read(self.files.path(identity.trace.path), self.spec, identity.decimal)
