"""Converts image encoders with llama.cpp's converter: projector_conversion.py SOURCE FOLDER...

Each becomes mmproj-FOLDER.gguf.
"""

import runpy
import sys

source, *folders = sys.argv[1:]
sys.path[:0] = [source, f"{source}/gguf-py"]
for folder in folders:
    sys.argv = ["convert", folder, "--mmproj", "--outtype", "f32", "--outfile", f"mmproj-{folder}.gguf"]
    runpy.run_path(f"{source}/convert_hf_to_gguf.py", run_name="__main__")
