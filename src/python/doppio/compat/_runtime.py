"""What ONNX Runtime says about itself and the machine, and its settings for the whole process."""

from typing import Any

from doppio import _native, machine

# The release whose interface this follows. Packages compare it, so it must be one that they know.
VERSION = "1.32.0+doppio"

CPU = "CPUExecutionProvider"

# Programs pass the list on as their preference, so the faster come first.
BACK_ENDS = {"CUDAExecutionProvider": "cuda", CPU: "cpu", "XnnpackExecutionProvider": "xnnpack"}


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"This is doppio {_native.version}, standing in for ONNX Runtime. It is not Microsoft's."


def get_all_providers() -> list[str]:
    return list(BACK_ENDS)


def get_available_providers() -> list[str]:
    present = {"cpu"} | {each.name.partition(":")[0] for each in machine.devices() if each.is_available}
    return [provider for provider, back_end in BACK_ENDS.items() if back_end in present]


def get_device() -> str:
    return "GPU" if "CUDAExecutionProvider" in get_available_providers() else "CPU"


def set_default_logger_severity(severity: int) -> None:
    """doppio prints nothing at any severity."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """doppio prints nothing at any verbosity."""


def disable_telemetry_events() -> None:
    """doppio has no telemetry."""


def enable_telemetry_events() -> None:
    """doppio has no telemetry."""


def preload_dlls(*arguments: Any, **options: Any) -> None:
    """doppio's CUDA module finds the system's libraries by itself."""
