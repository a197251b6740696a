"""Search against a click table and text search

The outside referee trains `gyrec amcad` on the first 80% of the real search log, and counts a hit where a
later click is among the top 5 for its query. The model alone is a second training, ranked by distance and a
popularity prior. The real log is Best Buy's, from the ACM SF Data Mining Hackathon 2012: 42,365 clicks and
437 titles, with no categories or ads. Search's defaults were chosen within its first 80% and on the generated
marketplace.
"""

import tempfile
from pathlib import Path

from benchmarks.amcad_logs import HITS, load, score, train
from benchmarks.measuring import DATA, table
from benchmarks.recall import referee

if __name__ == "__main__":
    log, judged = load("real"), referee("search", DATA / "search")
    with tempfile.TemporaryDirectory() as folder:
        train(store := Path(folder, "store"), log.past, log.catalog)
        alone = [score(store, part, log.catalog)[HITS] for part in (log.future, log.unseen)]
    rows = {
        "gyrec, as served": [judged["gyrec"], judged["gyrec_unseen_queries"]],
        "gyrec, the model alone": alone,
        "most clicked, then TF-IDF": [judged["lookup_tfidf"], judged["lookup_tfidf_unseen_queries"]],
    }
    table(
        ["hit rate@5", "all queries", "unseen queries"],
        *([name, *(f"{hits:.3f}" for hits in each)] for name, each in rows.items()),
    )
    print(f"\n`gyrec amcad` takes {judged['train_seconds']:.0f} s from start to exit.")
