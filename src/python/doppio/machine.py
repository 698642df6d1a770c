"""This build, and this machine."""

from dataclasses import dataclass

from . import _native


@dataclass(frozen=True)
class Info:
    """As doppio_info in <doppio/doppio.h> has it. `use` says whether each USE flag is on."""

    version: str
    use: dict[str, bool]
    cuda_archs: tuple[str, ...]
    cpu_name: str
    cpu_features: tuple[str, ...]
    cpu_isa: str
    cpu_floor: str
    default_threads: int


@dataclass(frozen=True)
class Device:
    name: str
    description: str
    """What it is, or why it cannot be used."""
    is_available: bool
    is_best: bool
    """Whether "auto" tries it first."""


def info() -> Info:
    """The version, the switches, and the CPU kernels in use."""
    version, use, archs, name, features, isa, floor, threads = _native.info()
    return Info(version, use, tuple(archs.split()), name, tuple(features.split()), isa, floor, threads)


def devices() -> list[Device]:
    """The devices of each back end in this build."""
    return [Device(*fields) for fields in _native.devices()]
