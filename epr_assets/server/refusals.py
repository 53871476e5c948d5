"""Every error has the shape of OpenAI's, so that a client library shows its message."""

from fastapi.responses import JSONResponse

from epr_assets.errors import EprError


class Refusal(EprError):
    """This is a mistake whose HTTP status is not the usual 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def error_response(status: int, message: str) -> JSONResponse:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return JSONResponse({"error": {"message": message, "type": kind, "param": None, "code": None}}, status)
