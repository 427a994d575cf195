"""Every error that a user can cause or meet. A message gives the cause and the remedy."""


class KinhashError(Exception):
    """The base of every error that Kinhash raises on purpose."""


class StudyError(KinhashError):
    """A study, mapping or policy file is wrong, or a request does not fit the study."""


class DataError(KinhashError):
    """A record or an export is wrong. The message may quote a value, so it never leaves the site."""


class SetupError(KinhashError):
    """Something in the installation is wrong: an address, a certificate, a database or a missing package."""


class NotFoundError(KinhashError):
    """No such study, site, record or reference."""


class RefusedError(KinhashError):
    """A check of identity, approval, policy, budget or size said no. Trying again will not help."""


class UnavailableError(KinhashError):
    """A node, the coordinator or a build is not there yet. Trying again may help."""


class KinhashWarning(UserWarning):
    """A result is weaker than it looks: a site is missing from it, or noise has shrunk it."""


_PUBLIC = (StudyError, DataError, SetupError, NotFoundError, RefusedError, UnavailableError, KinhashError)


def public_name(error: KinhashError) -> str:
    """The documented class that an error belongs to, which is how it travels to another process."""
    return next(kind.__name__ for kind in _PUBLIC if isinstance(error, kind))


def by_name(name: str) -> type[KinhashError]:
    """The class of an error that was raised in another process."""
    return next((kind for kind in _PUBLIC if kind.__name__ == name), KinhashError)


def describe_fault(error: BaseException) -> str:
    """An unexpected error's kind and place, for a log. Its text is left out: it could quote a value."""
    import traceback

    origin = getattr(error, "orig", error)  # a database's own error, whose code quotes nothing
    codes = (getattr(origin, name, None) for name in ("strerror", "sqlite_errorname", "sqlstate"))
    reason = "".join(f" ({code})" for code in codes if code)
    return f"{type(error).__name__}{reason}\n{''.join(traceback.format_tb(error.__traceback__))}".rstrip()
