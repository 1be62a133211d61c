"""Errors as people read them."""


class UserError(Exception):
    """One line that names the cause and, where there is one, the fix."""


def describe_bug(error: BaseException) -> str:
    """One line that names an unexpected exception and the place that raised it."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    where = f" at {trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}" if trace else ""
    return f"{type(error).__name__}: {error}{where}"
