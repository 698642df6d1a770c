"""Mesa's software renderer, on which the Vulkan back end is tested without a GPU."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

VALIDATION = "VK_LAYER_KHRONOS_validation"
SUBGROUP_SIZES = (8, 16)
BITS_IN_LANE = 32


class Lavapipe:
    """The command, with that renderer as its device and the validation layers on."""

    def __init__(self, doppio, cache):
        self.doppio = doppio
        # Without optimising, it compiles twice as fast.
        self.environment = os.environ | {
            "VK_INSTANCE_LAYERS": VALIDATION,
            "GALLIVM_PERF": "nopt",
            "XDG_CACHE_HOME": str(cache),
        }
        found = [device for device in self.devices() if "llvmpipe" in device["description"]]
        if not found:
            pytest.skip("the build has no USE_VULKAN, or lavapipe is not installed")
        self.device = found[0]["name"]

    def devices(self, **variables):
        return self.doppio.json("info", env=self.environment | variables)["devices"]

    def at_each_subgroup_size(self, work):
        """Calls `work` with each size's environment, all at once, and returns the results."""
        loaded = self.doppio("info", env=self.environment | {"VK_LOADER_DEBUG": "layer"}).stderr
        assert f"Insert instance layer {VALIDATION}" in loaded.replace('"', ""), (
            "install the validation layers"
        )
        environments = []
        for size in SUBGROUP_SIZES:
            width = {"LP_NATIVE_VECTOR_WIDTH": str(BITS_IN_LANE * size)}
            assert any(f"subgroups of {size}," in device["description"] for device in self.devices(**width))
            environments.append(self.environment | width)
        # One of them also takes the paths of a discrete GPU with none of the optional features.
        environments[-1]["DOPPIO_VULKAN_DISABLE"] = "dots,float16,matrices,sharing"
        with ThreadPoolExecutor() as pool:
            return list(pool.map(work, environments))

    def verify(self, folders, environment, status=0):
        """The layers write to standard output, where the result would then be no JSON."""
        return self.doppio.json("verify", "--device", self.device, *folders, env=environment, status=status)
