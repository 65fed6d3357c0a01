"""The public function `write_monitor`."""

from collections.abc import Callable
from pathlib import Path

from verifier.core.spec.load import PathLike
from verifier.core.spec.spec import Spec
from verifier.monitoring.code import to_c, to_structured_text
from verifier.monitoring.graph import to_onnx
from verifier.monitoring.monitor import Monitor, monitor_of
from verifier.outputs.file_kinds import FileKind
from verifier.outputs.replacing import Output, require_ending
from verifier.spec.load import as_spec

_FORMATS: dict[str, Callable[[Monitor, str], bytes]] = {
    ".onnx": lambda monitor, _: to_onnx(monitor),
    ".c": lambda monitor, name: to_c(monitor, name).encode(),
    ".st": lambda monitor, name: to_structured_text(monitor, name).encode(),
}


def monitor_output(path: Path, spec: Spec, force: bool) -> Output:
    """Refuses a path that `write_monitor` would refuse."""
    require_ending(path, _FORMATS)
    return Output(path, FileKind.MONITOR, spec, force=force).check()


def write_monitor(
    spec: Spec | PathLike, path: PathLike, *, model: PathLike | None = None, force: bool = False
) -> Path:
    """Writes a test of whether a state is inside the spec's domain, as .onnx, .c or .st. Returns the path."""
    loaded = as_spec(spec, model)
    output = monitor_output(Path(path), loaded, force)
    return output.write(_FORMATS[output.path.suffix.lower()](monitor_of(loaded), output.path.stem))
