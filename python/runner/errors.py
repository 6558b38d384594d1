"""What runner raises."""


class RunnerError(Exception):
    """The base of all of them."""


class UsageError(RunnerError, ValueError):
    """An argument or a setting is wrong, whatever the files hold."""


class InputError(RunnerError, ValueError):
    """A row, or a file of rows, cannot be used."""


class LimitError(InputError):
    """A row does not fit in the context or in memory."""


class ModelError(RunnerError):
    """A model cannot be found, loaded or converted."""


class AdapterError(RunnerError):
    """An adapter cannot be found, or does not suit the model."""


class HubError(ModelError):
    """The hub cannot be reached, or has refused."""


class FileError(RunnerError, OSError):
    """A file cannot be read or written."""


class ForkError(RunnerError):
    """This process was forked at a moment after which runner cannot work in it."""


class InternalError(RunnerError):
    """The fault is the machine's, the weights' or runner's, and not the caller's."""


class RunnerWarning(UserWarning):
    """Something is probably not what you meant."""
