"""This build, and this machine."""

from dataclasses import dataclass

from . import _native


@dataclass(frozen=True)
class Info:
    version: str
    use: dict[str, bool]
    cuda_archs: tuple[str, ...]
    cpu_name: str
    cpu_isa: str
    default_threads: int


@dataclass(frozen=True)
class Device:
    name: str
    description: str
    """What it is, or why it cannot be used."""
    is_available: bool


def info() -> Info:
    """The version, the switches, and the CPU kernels in use."""
    version, use, cuda_archs, cpu_name, cpu_isa, default_threads = _native.info()
    return Info(version, use, tuple(cuda_archs.split()), cpu_name, cpu_isa, default_threads)


def devices() -> list[Device]:
    """The devices of each back end in this build."""
    return [Device(*fields) for fields in _native.devices()]
