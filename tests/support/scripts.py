"""Runs the scripts in a JSON file in this one process, and prints how each ended."""

import contextlib
import io
import json
import sys
from pathlib import Path


def ending(source):
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            exec(source, {})
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {error}"
    return ""


if __name__ == "__main__":
    print(json.dumps({name: ending(source) for name, source in json.loads(Path(sys.argv[1]).read_text()).items()}))
