"""Tells CMake, as a list, what it needs to know of this interpreter. The argument is the install prefix."""

import os
import site
import sys
import sysconfig
from pathlib import Path

OLDEST = (3, 11)


def find_site_packages(prefix: str) -> str:
    """Distributions differ, so a folder that the interpreter already searches is the best."""
    for folder in site.getsitepackages():
        relative = os.path.relpath(folder, prefix)
        if relative.startswith("lib"):
            return relative
    return os.path.relpath(sysconfig.get_path("platlib", "posix_prefix", {"platbase": prefix}), prefix)


headers = sysconfig.get_path("include")
if sys.version_info < OLDEST:
    sys.exit(f"{sys.executable} is Python {sysconfig.get_python_version()}")
if not Path(headers, "Python.h").exists():
    sys.exit(f"{headers} has no Python.h")
abi, suffix = sysconfig.get_config_vars("LDVERSION", "EXT_SUFFIX")
print(abi, suffix, headers, find_site_packages(sys.argv[1]), sep=";")
