class LabError(Exception):
    """The lab could not do what was asked."""


class NoAnswer(LabError):
    """A guest did not finish a command in time."""


class NoDaemon(LabError):
    """applianced is not running, or has ended during a call."""
