"""`make bench`: prints a Markdown table."""

import argparse

from benchmarks import burden, commands, kraft, peers, shapes, targets
from benchmarks.bench import Bench

SECTIONS = {
    "core": targets.measure_core,
    "cold": targets.measure_cold_start,
    "fleet": targets.measure_fleet,
    "airflow": commands.measure_airflow,
    "commands": commands.measure_commands,
    "history": commands.measure_long_history,
    "shapes": shapes.measure_tree_shapes,
    "burden": burden.measure_server_load,
    "old-server": commands.measure_old_server,
    "kafka-utils": peers.measure_kafka_utils,
    "brokers": peers.measure_real_brokers,
    "kraft": kraft.measure_kraft,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"by default all: {', '.join(SECTIONS)}")
parser.add_argument("--repeats", type=int, default=3, help="timed runs of each command; the median counts")
arguments = parser.parse_args()
if unknown := set(arguments.sections) - SECTIONS.keys():
    parser.error(f"no section {', '.join(sorted(unknown))}")
with Bench(arguments.repeats) as bench:
    print("| Measurement | Time | Ratio | Note |\n|---|---|---|---|")
    for section in arguments.sections or SECTIONS:
        SECTIONS[section](bench)
