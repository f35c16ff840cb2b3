"""Time AccaSim's EASY backfilling on an SWF trace. Arguments: the trace, its nodes, and the processors of each."""

import collections
import collections.abc
import json
import sys
import time
from pathlib import Path

collections.Mapping = collections.abc.Mapping  # AccaSim predates its removal.


def main(trace, nodes, processors):
    from accasim.base.allocator_class import FirstFit
    from accasim.base.scheduler_class import EASYBackfilling
    from accasim.base.simulator_class import Simulator

    rows = [line.split() for line in Path(trace).read_text().splitlines() if line.strip() and not line.startswith(";")]
    for row in rows:  # It refuses the -1 of an unknown memory size, and reads the processors used, not those asked for.
        row[4], row[6], row[9] = row[7], "1", "1"
    Path("trace.swf").write_text("".join(" ".join(row) + "\n" for row in rows))
    system = {"groups": {"node": {"core": processors, "mem": processors}}, "resources": {"node": nodes}}
    Path("system.json").write_text(json.dumps(system))
    began = time.process_time()
    options = {"scheduling_output": False, "show_statistics": False, "RESULTS_FOLDER_PATH": str(Path.cwd())}
    Simulator("trace.swf", "system.json", EASYBackfilling(FirstFit()), **options).start_simulation()
    print("\n" + json.dumps({"cpu_s": time.process_time() - began}))


main(sys.argv[1], *map(int, sys.argv[2:]))
