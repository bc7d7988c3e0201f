"""Time our models beside the released formulation and other backbones, on this machine."""

import argparse
import sys

from . import arguments, reports

_TIMED = ("quick", "inference", "training", "bfloat16", "generic", "variants", "scaling", "models", "t2t", "kernels")
SUITES = (*_TIMED, "deploy", "launches")
_COLUMNS = {
    "ms": ("ms", ",.1f"),
    "speedup": ("speed", ".2f"),
    "against_best_rival": ("against the faster runtime", ".2f"),
    "share_of_peak": ("of peak FLOP/s", ".0%"),
    "peak_mb": ("peak MB", ".0f"),
    "ms_per_megapixel": ("ms/Mpx", ".0f"),
    "mb_per_megapixel": ("MB/Mpx", ".0f"),
    "share_of_copy": ("of a copy's bandwidth", ".0%"),
    "launches": ("launches", ",d"),
    "gb_moved": ("GB moved", ".1f"),
    "waits": ("waits for the GPU", "d"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--suite", nargs="+", choices=[*SUITES, "all"], default=["quick"], help="default: quick")
    parser.add_argument("--arch", default="b2", help="default: b2")
    parser.add_argument(
        "--stepsize", type=arguments.positive, default=3, help="default: 3, that of the released weights"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: a GPU if there is one")
    parser.add_argument("--threads", type=arguments.positive, metavar="N")
    parser.add_argument("--repeats", type=arguments.positive, default=7, metavar="N", help="default: 7")
    parser.add_argument("--rows", type=arguments.positive, metavar="N", help="only the first N rows of each suite")
    about_baseline = "for deploy: exported files for the runtimes to run (default: today's exports)"
    parser.add_argument("--baseline", nargs="+", default=[], metavar="FILE", help=about_baseline)
    reports.add_report(parser, "benchmark")


def run(args: argparse.Namespace) -> None:
    import torch

    from ..analysis.benchmark.suites import Bench, benchmark
    from ..analysis.plots import plot_speedups
    from ..compat.devices import tensor_cores

    torch.set_num_threads(args.threads or torch.get_num_threads())
    device = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
    bench = Bench(args.arch, args.stepsize, device, args.baseline)
    suites = SUITES if "all" in args.suite else args.suite
    with tensor_cores(torch.device(bench.device)):  # For all contenders.
        report = benchmark(
            bench, suites, args.repeats, args.rows, lambda name: print(f"Timing {name}", file=sys.stderr)
        )
    rows = report["rows"]
    lines = [(work * (i == 0), name, found) for work in rows for i, (name, found) in enumerate(rows[work].items())]
    columns = {key: column for key, column in _COLUMNS.items() if any(key in found for *_, found in lines)}
    machine = ", ".join(f"{key} {value}" for key, value in report["machine"].items())
    print(f"CycleMLP {args.arch}, stepsize {args.stepsize}; {machine}")
    if "bfloat16" in suites and not any(work.startswith("bfloat16") for work in rows):
        print("No bfloat16 row: it needs a CPU with bfloat16 instructions.")
    reports.print_table(
        ["work", "contender", *(title for title, _ in columns.values())],
        [
            (work, name, *(format(found[key], form) if key in found else "" for key, (_, form) in columns.items()))
            for work, name, found in lines
        ],
    )
    compared = {
        work: {name: found["speedup"] for name, found in row.items()}
        for work, row in rows.items()
        if "speedup" in row.get("ours", ()) and len(row) > 1
    }
    if compared:
        plot_speedups(
            compared, "{processor}, {threads} threads".format(**report["machine"]), args.out.with_suffix(".png")
        )
    reports.save_report(args.out, report, plotted=bool(compared))
