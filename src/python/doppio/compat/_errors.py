"""ONNX Runtime's exceptions. Each one that doppio raises is also doppio's own for that failure."""

from doppio import errors


class Fail(errors.Error):
    pass


class InvalidArgument(errors.InvalidArgumentError):
    pass


class NoSuchFile(errors.FileError):
    pass


class InvalidProtobuf(errors.InvalidFileError):
    pass


class InvalidGraph(errors.InvalidArgumentError):
    pass


class NotImplemented(errors.UnsupportedError):
    pass


class EPFail(errors.DeviceError):
    pass


class RuntimeException(errors.Error):
    pass


class NoModel(errors.Error):
    """doppio never raises this or the next two, but programs name them."""


class EngineError(errors.Error):
    pass


class ModelLoaded(errors.Error):
    pass


class _Terminated(Fail, errors.CancelledError):
    pass


class _OverLimit(RuntimeException, errors.LimitError):
    pass


_BY_OWN_TYPE: dict[type[errors.Error], type[errors.Error]] = {
    errors.InvalidArgumentError: InvalidArgument,
    errors.FileError: NoSuchFile,
    errors.InvalidFileError: InvalidProtobuf,
    errors.UnsupportedError: NotImplemented,
    errors.DeviceError: EPFail,
    errors.LimitError: _OverLimit,
    errors.CancelledError: _Terminated,
    errors.Error: Fail,
}


def translated(error: errors.Error) -> errors.Error:
    return _BY_OWN_TYPE.get(type(error), type(error))(*error.args)
