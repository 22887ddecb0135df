"""The error types. Each message says what was wrong, where, and what to do."""


class Error(Exception):
    """The base of every error that Firebrick raises."""


class CompileError(Error):
    """A model cannot be captured, lowered or made to match PyTorch."""


class InputError(Error):
    """A call's arguments do not fit the model. The model goes on working."""


class FormatError(Error):
    """A file is not a `.brick` file that this release can open."""


class DeviceError(Error):
    """A device is missing, unsupported or unable to run the model."""
