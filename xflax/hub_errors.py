"""Tells an outage of the Hugging Face hub from its other errors."""


def transfer_error() -> type[Exception]:
    """The base of the errors of huggingface_hub's HTTP library, which is another one from its version 2."""
    from huggingface_hub.errors import HfHubHTTPError

    return next(base for base in HfHubHTTPError.__mro__ if base.__name__ == "HTTPError")


def is_passing(error: BaseException | None) -> bool:
    """Whether it comes from a busy hub, or from a connection that failed or was cut."""
    while error is not None and not isinstance(error, transfer_error()):
        error = error.__cause__
    if (response := getattr(error, "response", None)) is not None:
        return response.status_code in (408, 429) or response.status_code >= 500
    return error is not None
