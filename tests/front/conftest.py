from tests.front.staging import shared_stage, stage  # noqa: F401
