"""The errors and warnings that pbgnet raises. Each message names a cause and a remedy."""


class InputError(ValueError):
    """Data or a setting that cannot be used. The command prints the message and exits with 2."""


class ModelFileError(InputError):
    """A model file that is damaged, or newer than this release."""


class VoidCertificateError(InputError):
    """Something that would make the certificate untrue."""


class DependentRowsError(VoidCertificateError):
    """Rows that are no independent draws, such as one patient's visits, a series in time or an oversampled class."""


class NoCertificateError(VoidCertificateError, AttributeError):
    """The model has no certificate, for the reason given. To `hasattr`, it lacks the attribute."""


class DataWarning(UserWarning):
    """The data can be used, but something in it deserves a look."""


class WeakCertificateWarning(UserWarning):
    """The certificate is true, but promises no more than guessing would."""


class TargetError(InputError):
    """A target that no threshold could be shown to meet."""
