"""Command-line parsing, measurement and Markdown output for the benchmark scripts."""

import argparse
import resource
import sys
import timeit
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path


def make_parser(description, *, needs_data=True, parts=None):
    """Return a parser for ``data_directory`` and a selection of ``parts``."""
    parser = argparse.ArgumentParser(description=description)
    if needs_data:
        parser.add_argument(
            "data_directory", type=Path, metavar="DATA", help="directory of the corpora"
        )
    if parts:
        parser.add_argument(
            "parts", nargs="*", choices=list(parts), help="parts to run (default: all)"
        )
    return parser


def measure_seconds(function, repeat=3):
    """Return the shortest wall time of ``repeat`` calls."""
    return min(timeit.repeat(function, number=1, repeat=repeat))


def run_in_subprocess(function, *args):
    """Return ``function(*args)`` from a new process, and its peak memory in GB."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as executor:
        return executor.submit(_measure_peak_memory, function, *args).result()


def _measure_peak_memory(function, *args):
    result = function(*args)
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes / 1e9


def print_row(*cells):
    """Print a row of a Markdown table."""
    print("|", *(f"{cell} |" for cell in cells), flush=True)


def print_header(*column_names):
    """Start a Markdown table."""
    print()
    print_row(*column_names)
    print("|---" * len(column_names) + "|", flush=True)


def format_percentages(fractions, digits=1):
    """Return each fraction times 100, with ``digits`` decimals."""
    return [f"{100 * fraction:.{digits}f}" for fraction in fractions]


def format_target(target, is_met):
    """Return the cell that gives a target and its status."""
    return f"{target}, {'met' if is_met else 'missed'}"


def print_speedup_header():
    """Start a table for `print_speedup`."""
    print_header("Task", "Baseline", "Library", "Speed-up", "Target")


def print_speedup(label, baseline_seconds, seconds, min_speedup=None):
    """Print two timings, their ratio, and whether it reaches ``min_speedup``."""
    speedup, target = baseline_seconds / seconds, ""
    if min_speedup:
        target = format_target(f"{min_speedup:g}×", speedup >= min_speedup)
    timings = f"{baseline_seconds:.3g} s", f"{seconds:.3g} s"
    print_row(label, *timings, f"{speedup:.3g}×", target)
