"""The exceptions, beside all the rest."""

from doppio.compat import *  # noqa: F403
from doppio.compat._errors import *  # noqa: F403
