"""Runs clang-tidy on everything that a build compiles, or on the files named.

clang-tidy spends most of its time in system headers, so files with the same flags are joined into units
that read them once. A unit only ever clears its files: what it finds is confirmed in the file alone.
"""

import argparse
import collections
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CONFIG = Path(__file__).resolve().parent.parent / ".clang-tidy"
GCC_FLAGS_ARE_FINE = ("-Wno-unknown-warning-option", "-Wno-ignored-optimization-argument")
MOST_FILES_IN_A_UNIT = 24

# clang-format starts what a namespace declares in the first column, and nothing else.
TOP_LEVEL_LINE = re.compile(r"^(?!namespace\b|using namespace\b)[A-Za-z\[].*", re.MULTILINE)
DECLARED_NAME = re.compile(
    r"\b(?:class|struct|union|enum(?: class)?) (\w+)|^using .*::(\w+);|([\w:~]+) ?[(=\[;{]"
)
# Members and macros are left out: they cannot clash.
PLAIN_NAME = re.compile(r"\w*[a-z]\w*")
CONSTANT = re.compile(r"k[A-Z]\w*")
TEMPLATE_ARGUMENTS = re.compile(r"<[^=;{]*?>+")
CHANGES_LATER_CODE = re.compile(r"^#\s*(define|undef|pragma (?!omp))", re.MULTILINE)


@dataclass
class Unit:
    directory: str
    flags: tuple[str, ...]
    files: list[Path]

    def of(self, files: list[Path]) -> "Unit":
        return Unit(self.directory, self.flags, files)


def declared_names(source: str) -> set[str]:
    lines = (TEMPLATE_ARGUMENTS.sub("", line) for line in TOP_LEVEL_LINE.findall(source))
    names = ("".join(match.groups("")) for match in map(DECLARED_NAME.search, lines) if match)
    return set(filter(PLAIN_NAME.fullmatch, names))


def with_own_constants(source: str, number: int) -> str:
    """Many files name their table alike. A constant cannot be overloaded, so renaming it changes nothing."""
    for name in filter(CONSTANT.fullmatch, declared_names(source)):
        source = re.sub(rf"(?<![\w.])(?<!::){name}\b", f"{name}{number}_", source)
    return source


def partition(files: list[Path]) -> Iterator[list[Path]]:
    """No two files of a group declare one name, which could clash, or hide that one of them is unused."""
    groups: list[tuple[list[Path], set[str]]] = []
    for file in files:
        source = file.read_text()
        if CHANGES_LATER_CODE.search(source):
            yield [file]
            continue
        names = {name for name in declared_names(source) if not CONSTANT.fullmatch(name)}
        for members, taken in groups:
            if len(members) < MOST_FILES_IN_A_UNIT and taken.isdisjoint(names):
                members.append(file)
                taken |= names
                break
        else:
            groups.append(([file], names))
    yield from (members for members, _ in groups)


def sources_of(file: Path) -> list[Path]:
    """CMake's unity build compiles files of its own, which only include ours."""
    if file.parent.name != "Unity":
        return [file]
    return [Path(name) for name in re.findall(r'^#include "(.*)"', file.read_text(), re.MULTILINE)]


def plan(build: Path, wanted: set[Path]) -> list[Unit]:
    by_command = collections.defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        for file in sources_of(Path(entry["file"])):
            if not file.is_relative_to(build) and (not wanted or file in wanted):
                by_command[entry["directory"], tuple(words[1 : words.index("-o")]), file.suffix].append(file)

    units = [
        Unit(directory, flags, group)
        for (directory, flags, _), files in by_command.items()
        for group in partition(sorted(set(files)))
    ]
    return sorted(units, key=lambda unit: -len(unit.files))


def clang_tidy(unit: Unit, source: Path) -> str:
    """Its complaints, or nothing."""
    folders = sorted({f"-iquote{file.parent}" for file in unit.files})
    command = ["clang-tidy", "--quiet", f"--config-file={CONFIG}", str(source), "--"]
    command += [*unit.flags, *folders, *GCC_FLAGS_ARE_FINE]
    result = subprocess.run(command, cwd=unit.directory, capture_output=True, text=True, check=False)
    return "" if result.returncode == 0 else result.stdout or f"{source}: {result.stderr}"


def find_suspects(unit: Unit) -> list[Path]:
    """The files to look at apart from the others."""
    lines: list[str] = []
    owners: list[Path] = []
    for number, file in enumerate(unit.files):
        # Defining a macro makes the check for repeated includes start afresh.
        own = [f"#define DOPPIO_FILE_{number}", *with_own_constants(file.read_text(), number).split("\n")]
        lines += own
        owners += [file] * len(own)

    with tempfile.TemporaryDirectory() as folder:
        joined = Path(folder, "unit" + unit.files[0].suffix)
        joined.write_text("\n".join(lines))
        complaints = clang_tidy(unit, joined)
    if not complaints:
        return []
    places = re.findall(rf"^{re.escape(str(joined))}:(\d+):\d+: error", complaints, re.MULTILINE)
    return sorted({owners[int(line) - 1] for line in places}) or unit.files


def lint(unit: Unit) -> list[str]:
    if len(unit.files) <= 1:
        return [clang_tidy(unit, file) for file in unit.files]
    suspects = find_suspects(unit)
    if not suspects:
        return []
    # An error can hide findings in the files after it, so those are joined again.
    others = [file for file in unit.files if file not in suspects]
    return [clang_tidy(unit, file) for file in suspects] + lint(unit.of(others))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that has compile_commands.json")
    parser.add_argument("files", type=Path, nargs="*")
    arguments = parser.parse_args()

    wanted = {file.resolve() for file in arguments.files}
    units = plan(arguments.build.resolve(), wanted)
    covered = {file for unit in units for file in unit.files}
    if not covered or wanted - covered:
        parser.error(f"the build does not compile {' '.join(map(str, wanted - covered)) or 'anything'}")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        complaints = {text for texts in pool.map(lint, units) for text in texts if text}
    print(*sorted(complaints), f"clang-tidy read {len(covered)} files in {len(units)} units", sep="\n")
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
