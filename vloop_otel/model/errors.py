"""Errors that the user can fix. The command line prints their message alone and exits with 2."""


class InputError(Exception):
    """A file, option or setting is wrong. The message names the cause and what to do."""


class NotFoundError(InputError):
    """No loop, run, incident or other thing has that name."""


class StoreError(Exception):
    """The store refused a request."""


class StoreUnavailableError(StoreError):
    """The store cannot be reached now; the same request may succeed later."""
