"""Which errors of listeners and agents no further try can mend."""

from sagastream.schemas import errors, tracebacks

# The same event would get the same answer again, unless it waits for a run to start or for a deploy.
_FINAL = (
    errors.Refusal,
    errors.PermanentError,
    errors.UsageError,
    errors.RunFailed,
    errors.RunCancelled,
    errors.RunExpired,
)
_MAY_PASS = (errors.RunNotFound, errors.NotDeployed)


def is_final(error: BaseException) -> bool:
    """Of a group, only if all its members are: another try may still do the work of the others."""
    return all(isinstance(it, _FINAL) and not isinstance(it, _MAY_PASS) for it in tracebacks.leaves(error))
