"""Measures commands, and notes a figure as its median and range."""

import resource
import statistics


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def show(benchmark, name, values):
    median = statistics.median(values)
    benchmark.extra_info[name] = f"{median:.2f} ({min(values):.2f} to {max(values):.2f})"


def show_ratio(benchmark, name, theirs, ours):
    """Each ratio is of two runs in one round."""
    show(benchmark, name, [peer / babi for peer, babi in zip(theirs, ours, strict=True)])
