"""PyTorch's CUDA tensors through DLPack. It needs no pytest: python test_python_cuda.py"""

import gc
import unittest

try:
    import numpy as np
    import torch
    from small_model import BFLOAT16, FLOAT16, small_model

    import doppio
    import doppio.compat as ort
except ModuleNotFoundError as error:
    raise unittest.SkipTest(str(error)) from error


@unittest.skipUnless(doppio.info().use["cuda"] and torch.cuda.is_available(), "it needs a GPU")
class CudaTensors(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.model = doppio.load(small_model(), device="cuda")
        self.x, self.w = torch.randn(2, 64, 64, device="cuda")
        self.inputs = {"x": self.x, "w": self.w}
        self.expected = torch.relu(self.x @ self.w)

    def assert_close(self, actual, expected):
        torch.testing.assert_close(torch.as_tensor(actual).cuda(), expected, atol=1e-3, rtol=1e-3)

    def test_outputs_stay_on_the_device_and_are_shared_without_a_copy(self):
        y = self.model.run(self.inputs, on_device=True)["y"]
        self.assertEqual((y.device, y.shape, y.dtype), ("cuda:0", (64, 64), np.float32))
        shared = torch.from_dlpack(y)
        self.assertTrue(shared.is_cuda)
        self.assert_close(shared, self.expected)
        shared.fill_(7)
        self.assertEqual(y.numpy().min(), 7)

    def test_an_output_outlives_its_tensor_and_its_model(self):
        shared = torch.from_dlpack(self.model.run(self.inputs, on_device=True)["y"])
        self.model.run({"x": -self.x, "w": self.w}, on_device=True)
        del self.model
        gc.collect()
        self.assert_close(shared, self.expected)

    def test_host_and_device_inputs_mix_and_outputs_come_to_the_host(self):
        y = self.model.run({"x": self.x.cpu().numpy(), "w": self.w})["y"]
        self.assertIsInstance(y, np.ndarray)
        self.assert_close(y, self.expected)

    def test_writes_into_the_callers_tensor(self):
        target = torch.empty(64, 64, device="cuda")
        self.model.run(self.inputs, into={"y": target})
        self.assert_close(target, self.expected)

    def test_a_transposed_tensor_is_read_as_such(self):
        self.assert_close(self.model.run({"x": self.x.T, "w": self.w})["y"], torch.relu(self.x.T @ self.w))

    def test_waits_for_the_stream_that_is_making_an_input(self):
        self.model.run(self.inputs)
        for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
            late = torch.zeros_like(self.x)
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                torch.cuda._sleep(500_000_000)
                late.copy_(self.x)
                y = self.model.run({"x": late, "w": self.w})["y"]
            self.assert_close(y, self.expected)

    def test_a_dropped_output_is_not_reused_while_a_kernel_still_reads_it(self):
        shared = torch.from_dlpack(self.model.run(self.inputs, on_device=True)["y"])
        copy = torch.empty_like(shared)
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(500_000_000)
            copy.copy_(shared)
        del shared
        self.model.run({"x": self.w, "w": self.w}, on_device=True)
        torch.cuda.synchronize()
        self.assert_close(copy, self.expected)

    def test_half_precision_types_cross(self):
        for number, dtype in ((FLOAT16, torch.float16), (BFLOAT16, torch.bfloat16)):
            x, w = self.x.to(dtype), self.w.to(dtype)
            y = doppio.load(small_model(number), device="cuda").run({"x": x, "w": w}, on_device=True)["y"]
            torch.testing.assert_close(torch.from_dlpack(y), torch.relu(x @ w), atol=0.05, rtol=0.02)

    def test_a_model_on_the_cpu_refuses_a_tensor_on_the_device(self):
        with self.assertRaisesRegex(doppio.InvalidArgumentError, "cuda:0"):
            doppio.load(small_model()).run(self.inputs)

    def test_io_binding_takes_pointers_and_values(self):
        session = ort.InferenceSession(small_model(), providers=["CUDAExecutionProvider"])
        binding = session.io_binding()
        binding.bind_input("x", "cuda", 0, np.float32, self.x.shape, self.x.data_ptr())
        binding.bind_ortvalue_input("w", ort.OrtValue.ortvalue_from_numpy(self.w.cpu().numpy(), "cuda"))
        binding.bind_output("y", "cuda")
        session.run_with_iobinding(binding)
        self.assertEqual(binding.get_outputs()[0].device_name(), "cuda")
        self.assert_close(binding.copy_outputs_to_cpu()[0], self.expected)


if __name__ == "__main__":
    unittest.main()
