"""Programs that are built against the public headers alone."""

import subprocess

import pytest


@pytest.fixture(scope="session")
def compile_program(source_dir, build_dir, tmp_path_factory):
    def build(source):
        if not (build_dir / "lib/libdoppio.so").exists():
            pytest.skip("these link the shared library")
        program = tmp_path_factory.mktemp("built") / "program"
        compiler = ["cc", "-std=c99"] if source.endswith(".c") else ["c++", "-std=c++17"]
        flags = ["-Wall", "-Wextra", "-Werror", f"-I{source_dir}/include"]
        link = [f"-L{build_dir}/lib", f"-Wl,-rpath,{build_dir}/lib", "-ldoppio"]
        subprocess.run([*compiler, *flags, source_dir / source, *link, "-o", program], check=True)
        return program

    return build
