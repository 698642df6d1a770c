"""Lists what a compiled program relies on in the C headers: functions, layouts and constants."""

import re
import subprocess

# Beside those with a struct_size, these may gain members: the library hands each out alone, by pointer.
GROWING = re.compile(r"doppio_(\w*info|port|step|piece|device|operator_use|\w+_(report|result|progress))")


def describe_abi(include, scratch):
    headers = "".join(f"#include <doppio/{path.name}>\n" for path in sorted(include.glob("doppio/*.h")))

    def compile_text(source, *flags):
        command = ["gcc", f"-I{include}", "-xc", "-", *flags]
        return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout

    compile_text(headers, "-fsyntax-only", "-aux-info", scratch / "functions")
    functions = re.findall(r"extern (.*\bdoppio_\w+ \(.*);", (scratch / "functions").read_text())

    declarations = compile_text(headers, "-E", "-P")
    figures = re.findall(r"\b(DOPPIO_\w+) =", declarations)
    for name, body in re.findall(r"struct (doppio_\w+) \{(.*?)\}", declarations, re.S):
        members = [re.search(r"(\w+)(\)|$)", member).group(1) for member in body.split(";")[:-1]]
        figures += [f"{measure}({name}, {member})" for member in members for measure in ("offsetof", "size")]
        if "struct_size" not in members and not GROWING.fullmatch(name):
            figures.append(f"sizeof({name})")

    prints = "".join(f'printf("{figure} = %ld\\n", (long){figure});' for figure in figures)
    size = "#define size(type, member) sizeof(((type*)0)->member)\n"
    compile_text(
        f"{headers}#include <stdio.h>\n{size}int main(void) {{ {prints} }}", "-o", scratch / "figures"
    )
    return functions + subprocess.check_output(scratch / "figures", text=True).splitlines()
