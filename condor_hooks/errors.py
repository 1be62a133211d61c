"""The one exception that commands show to people."""


class UserError(Exception):
    """One line that names the cause and, where there is one, the fix."""
