"""The page for 2 and for 20 combinations, made of renamed copies of the full results in the folder given."""

import itertools
import shutil
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace
from playwright.sync_api import sync_playwright
from timing import NPUCOMPAT, once, row

from npucompat.results.files import read_run, result_files, write_run


def build(folder, count):
    for number, source in zip(range(count), itertools.cycle(result_files([Path(sys.argv[1])]))):
        run = read_run(source)
        write_run(folder / f"{number}.result.json", replace(run, asked=replace(run.asked, id=f"copy{number}")))
    return once([*NPUCOMPAT, "grid", folder, "--output", folder / "grid.html"], folder)


with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
    few, many = build(Path(name), 2), build(Path(name), 20)
    file = Path(name, "grid.html")
    row(
        "The page for 20 combinations",
        f"{many.seconds:.1f} s, {many.megabytes:.0f} MB of memory, {file.stat().st_size / 1e6:.2f} MB",
    )
    row(
        "Ten times the combinations",
        f"{many.seconds / few.seconds:.1f} times the time, {many.megabytes / few.megabytes:.1f} the memory",
    )
    page = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
    ).new_page()
    started = time.perf_counter()
    page.goto(file.as_uri())
    page.click("[data-op=gelu]")
    page.wait_for_selector("tr.dtype")
    row("From opening it to an opened operator", f"{time.perf_counter() - started:.2f} s")
