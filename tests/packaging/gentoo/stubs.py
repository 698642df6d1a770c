"""Stands in for Gentoo's packages, from packages.txt.

stubs.py write TREE    writes an empty ebuild for each row
stubs.py compare       checks the rows against those of the real ebuilds that Portage can see
"""

import re
import sys
from pathlib import Path

import portage

FIELDS = ["SLOT", "KEYWORDS", "LICENSE", "IUSE", "REQUIRED_USE", "RDEPEND"]
LEFT_OUT = re.compile(r"\b(abi|cpu_flags|llvm_slot|openmpi|python|video_cards)_")
PYTHON_TARGETS = " ".join(f"python_targets_python3_{minor}" for minor in (12, 13, 14))


def read_rows():
    text = Path(__file__).with_name("packages.txt").read_text()
    above = {}
    for line in re.sub(r"\n +", " ", text).splitlines():
        if not line or line.startswith("#"):
            continue
        package, *values = (value.strip() for value in re.split(r"(?<= )\|(?= |$)", line))
        row = dict(zip(FIELDS, values + [""] * (len(FIELDS) - len(values)), strict=True))
        above = {field: above[field] if value == '"' else value for field, value in row.items()}
        yield package, above


def write(tree):
    for package, row in read_rows():
        name = portage.cpv_getkey(package)
        lines = ["EAPI=8", 'DESCRIPTION="A stub"', "S=${WORKDIR}"]
        lines += [f'{field}="{value}"' for field, value in row.items()]
        if name.startswith("dev-python/"):
            lines.append(f'IUSE+=" {PYTHON_TARGETS}"')
        ebuild = Path(tree, name, f"{package.partition('/')[2]}.ebuild")
        ebuild.parent.mkdir(parents=True, exist_ok=True)
        ebuild.write_text("\n".join(lines) + "\n")


def clauses(value):
    """Splits "a b? ( c d )" into "a" and "b? ( c d )"."""
    clause = []
    for word in value.split():
        clause.append(word)
        if clause.count("(") == clause.count(")") and not word.endswith(("?", "||", "^^")):
            yield " ".join(clause)
            clause = []


def facts(field, value):
    if field == "KEYWORDS":
        return {keyword for keyword in value.split() if keyword.lstrip("~") in ("amd64", "arm64")}
    return {clause for clause in clauses(value) if not LEFT_OUT.search(clause)}


def compare():
    ebuilds = portage.db[portage.root]["porttree"].dbapi
    rows = {package: row for package, row in read_rows() if ebuilds.cpv_exists(package)}
    fields = FIELDS[:-1]
    faults = []
    for package, row in rows.items():
        for field, real in zip(fields, ebuilds.aux_get(package, fields), strict=True):
            if different := facts(field, real) ^ facts(field, row[field]):
                faults.append(f"{package}: packages.txt and the ebuild differ in {field}: {different}")
    if faults:
        sys.exit("\n".join(faults))
    print(f"{len(rows)} rows have a real ebuild here, and agree with it")


if __name__ == "__main__":
    {"write": write, "compare": compare}[sys.argv[1]](*sys.argv[2:])
