"""The exceptions, one for each status of the C API."""


class Error(Exception):
    """The base of all that doppio raises."""


class InvalidArgumentError(Error, ValueError):
    """An option or input does not suit the call or the model."""


class FileError(Error, OSError):
    """A file cannot be opened, read or written."""


class InvalidFileError(Error, ValueError):
    """A model file is malformed."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but this build cannot do it."""


class DeviceError(Error, RuntimeError):
    """A device is absent or failed."""


class LimitError(Error, MemoryError):
    """Memory ran out, or a limit in the model's options was passed."""


class CancelledError(Error):
    """A `cancelled` function stopped the work."""


_BY_STATUS = {
    1: InvalidArgumentError,
    2: FileError,
    3: InvalidFileError,
    4: UnsupportedError,
    5: DeviceError,
    6: LimitError,
    7: CancelledError,
}


def _type_for(status: int) -> type[Error]:
    return _BY_STATUS.get(status, Error)
