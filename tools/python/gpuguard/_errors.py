from ._report import Report


class Error(RuntimeError):
    """Something that gpuguard was asked to do has failed. The message names the cause."""


class PreflightError(Error):
    """A check has failed. The message has the evidence and the fix, and `report` has the findings."""

    def __init__(self, message: str, report: Report) -> None:
        # Both, so that it can be pickled, as when it leaves a worker process.
        super().__init__(message, report)
        self.report = report

    def __str__(self) -> str:
        return str(self.args[0])


class EfficiencyError(PreflightError, AssertionError):
    """`assert_efficient` has found a cause that costs a tenth of the step, or too few steps to tell."""
