"""The errors of a solve that users may catch."""


class MasterError(RuntimeError):
    """The MIP solver failed, or cannot serve as a master."""


class InvalidBoundError(RuntimeError):
    """A bound, or a verdict of infeasibility, contradicts a point known to be feasible."""
