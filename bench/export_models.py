#!/usr/bin/env python3
"""Exports or downloads real models as ONNX test-data folders, with ONNX Runtime's outputs."""

import argparse
import sys
import traceback
from pathlib import Path

from zoo import architectures, diffusion, published, quantized, recent, speech, text, vision
from zoo.recipe import make

FAMILIES = (vision, architectures, recent, text, speech, diffusion, published, quantized)
RECIPES = {recipe.name: recipe for family in FAMILIES for recipe in family.RECIPES}
GROUPS = sorted({recipe.group for recipe in RECIPES.values()})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["benchmark"], help=f"models, or groups: {GROUPS}")
    parser.add_argument("--output", type=Path, default=Path("models"), help="default: %(default)s")
    parser.add_argument("--offline", action="store_true", help="use random weights and synthetic inputs")
    parser.add_argument("--list", action="store_true", help="describe every model, and stop")
    arguments = parser.parse_args()

    if arguments.list:
        for recipe in RECIPES.values():
            print(f"{recipe.name:28} {recipe.group:10} {recipe.description}")
        return 0
    if unknown := set(arguments.names) - {*RECIPES, *GROUPS}:
        parser.error(f"no model or group is named {', '.join(sorted(unknown))}; see --list")

    failed = []
    for wanted in arguments.names:
        for name in [recipe.name for recipe in RECIPES.values() if wanted in (recipe.name, recipe.group)]:
            try:
                print(make(name, RECIPES, arguments.output, arguments.offline), flush=True)
            except Exception:  # One exporter's or download's failure should not cost the other models.
                traceback.print_exc()
                failed.append(name)
    if failed:
        print(f"failed: {' '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
