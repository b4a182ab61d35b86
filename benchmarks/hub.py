"""The scores and CPU time of the `hub-forecast` example on the FluSight case.

Run with `python -m benchmarks.hub`.
"""

import shutil
import tempfile
import time
from pathlib import Path

import pandas as pd

import polyfilter

from .input_paths import get_public_path

OPTIONS = {"horizon": 4, "target": "wk inc flu hosp", "seed": 1, "threads": 1}
HUB_LOCATION_COUNT = 53


def copy_locations(source_path, destination_path):
    """Write the table at `source_path` with its locations repeated under 53 new labels."""
    table = pd.read_csv(source_path, dtype={"location": str})
    groups = [rows for _, rows in table.groupby("location")]
    copies = (
        groups[index % len(groups)].assign(location=f"{index:02}")
        for index in range(HUB_LOCATION_COUNT)
    )
    pd.concat(copies).to_csv(destination_path, index=False)


def main():
    case = get_public_path("cases", "flusight")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = polyfilter.example("hub-forecast", temporary_directory)
        model_path, data_path = directory / "model.toml", directory / "data.csv"
        for name in ("locations.csv", "history.csv"):
            shutil.copyfile(case / name, directory / name)
        start = time.process_time()
        arguments = {"truth": case / "truth.csv", "out": Path(directory, "backtest")}
        result = polyfilter.backtest(model_path, case / "vintages", **arguments, **OPTIONS)
        print(f"Backtest: {time.process_time() - start:.0f} CPU-seconds", result.summary)
        for name in ("locations.csv", "history.csv"):
            copy_locations(case / name, directory / name)
        copy_locations(max((case / "vintages").iterdir()), data_path)
        start = time.process_time()
        polyfilter.forecast(model_path, data_path, out=directory / "forecast", **OPTIONS)
        print(f"{HUB_LOCATION_COUNT} locations: {time.process_time() - start:.0f} CPU-seconds")


if __name__ == "__main__":
    main()
