"""Which distribution this is."""

from doppio.compat._runtime import VERSION

package_name = "onnxruntime"
__version__ = VERSION
