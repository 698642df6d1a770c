"""This is not Microsoft's ONNX Runtime. It is doppio, under that name, for programs that import it."""

from doppio import compat as _compat
from doppio.compat import *  # noqa: F403

__path__.extend(_compat.__path__)  # noqa: F405
