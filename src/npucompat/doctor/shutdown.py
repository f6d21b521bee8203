"""Recognises the errors that vLLM and CANN print while a healthy program ends."""

import re

# vLLM's server was asked to stop, or an offline program has all its answers. Errors before these lines still count.
_STOPPED = re.compile(r"\[shutdown\] .{0,40}trigger|Shutting down FastAPI HTTP server|^INFO: +Shutting down")
_FINISHED = re.compile(r"Processed prompts: 100%")
_AT_WORK = re.compile(r"Processed prompts: +\d\d?%|Started server process|Initializing an? (?:V\d )?LLM engine")
# If the engine of an offline program really dies, the program also raises EngineDeadError.
_AT_EXIT = r"died unexpectedly, shutting down client|TBE Subprocess.{0,200}main process disappeared"
_AFTER_FINISH = re.compile(_AT_EXIT)
_AFTER_STOP = re.compile(
    rf"{_AT_EXIT}|Worker proc \S+ died unexpectedly|output_handler failed|EngineDeadError|CancelledError"
    r"|^(?:KeyboardInterrupt|SystemExit|EOFError|During handling of the above)|ERR99999"
)
# A line this far below the last sign of a shutdown no longer belongs to it.
_MOST_LINES = 200


class Shutdown:
    """A Shutdown must be shown the lines of a log in their order."""

    def __init__(self) -> None:
        self.expected_errors = _AFTER_FINISH
        self.last_sign: int | None = None
        # This stays when the program goes back to work.
        self.last_sign_ever = 0

    def explains(self, number: int, text: str) -> bool:
        """Returns whether a line is an error that a clean shutdown prints."""
        if _STOPPED.search(text):
            self.expected_errors = _AFTER_STOP
        elif _FINISHED.search(text):
            self.expected_errors = _AFTER_FINISH
        elif self.last_sign is None or number > self.last_sign + _MOST_LINES:
            return False
        elif not self.expected_errors.search(text):
            if _AT_WORK.search(text):
                self.last_sign = None
            return False
        self.last_sign = self.last_sign_ever = number
        # Another error can be printed behind a progress bar, in the same line.
        return bool(self.expected_errors.search(text))
