"""Keeping secrets out of the errors and logs that everyone may read."""

import json
import os
import re

from ftml.service.settings import Settings
from ftml.service.tokens import kept_token

# Anything shorter could be a plain word or number.
MIN_SECRET_LENGTH = 8

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASS(WORD|WD|PHRASE)|JWT|APIKEY|_KEY|_PASS|_PWD)(_|$)", re.IGNORECASE
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)[^\s/@]{1,200}@")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\0")


def mask(settings: Settings, text: str) -> str:
    """`text` as any database can hold it, without what this process knows to be secret.

    That is ftml's tokens, the password of any URL, and each variable that is named like a secret.
    """
    text = settings.redact(_TERMINAL_CODES.sub("", text))
    known = [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    lines = (line for secret in (kept_token(settings.home), *known) for line in secret.splitlines())
    long = [line for line in lines if len(line) >= MIN_SECRET_LENGTH]
    # Printing a mapping of settings escapes their quotes and backslashes.
    forms = {form for line in long for form in (line, repr(line)[1:-1], json.dumps(line)[1:-1])}
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, "***")
    return _URL_PASSWORD.sub(r"\1***@", text).encode(errors="backslashreplace").decode()
