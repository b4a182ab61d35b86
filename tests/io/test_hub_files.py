"""Tables in the layouts that forecast hubs publish, and `[data] history`."""

import pandas as pd
import pytest

import polyfilter

MODEL = """
[time]
column = "{column}"
series = "location"
start = -7
step = 7
[data]
rename = {{ value = "cases", observation = "cases" }}
ignore = "*"
{settings}
[parameters]
population = {{ file = "locations.csv", column = "population" }}
[stocks]
log_rate = "normal(mean=-5, sd=1)"
[flows]
drift = {{ to = "log_rate", rate = 0, noise = 0.1 }}
[observations]
cases = "poisson(mean=population * exp(log_rate))"
"""
LOCATIONS = """"","abbreviation","location","location_name","population"
"1","US","US","US",3000
"2","CA","06","California",1000
"""
TARGET_DATA = """"","date","location","location_name","value","weekly_rate"
"1",2024-01-13,"06","California",NA,NA
"2",2024-01-13,"US","US",21,0.7
"3",2024-01-06,"06","California",7,0.7
"4",2024-01-06,"US","US",20,0.6
"""
TIME_SERIES = """as_of,target,target_end_date,location,observation
2024-01-06,hosp,2024-01-06,06,5
2024-01-06,visits,2024-01-06,06,0.25
2024-01-20,hosp,2024-01-13,06,9
2024-01-13,hosp,2024-01-06,06,7
2024-01-13,hosp,2024-01-13,06,8
"""


@pytest.fixture
def run_filter(tmp_path):
    def run(data, settings="", column="date", locations=LOCATIONS, history="", **options):
        model = MODEL.format(column=column, settings=settings)
        files = {
            "model.toml": model,
            "locations.csv": locations,
            "data.csv": data,
            "h.csv": history,
        }
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        paths = tmp_path / "model.toml", tmp_path / "data.csv"
        return polyfilter.filter(*paths, particles=200, seed=1, threads=1, **options)

    return run


def test_target_data_and_locations_keep_leading_zeros(run_filter):
    result = run_filter(TARGET_DATA)
    assert list(result.measured["location"]) == ["06", "06", "US", "US"]
    assert result.model.parameters["population"] == {"06": 1000, "US": 3000}


@pytest.mark.parametrize(("as_of", "expected"), [("", [7, 9]), ("as_of = 2024-01-19", [7, 8])])
def test_time_series_gives_latest_version_of_selected_target(run_filter, as_of, expected):
    result = run_filter(TIME_SERIES, f'select = {{ target = "hosp" }}\n{as_of}', "target_end_date")
    assert list(result.measured["cases"]) == expected


def test_history_precedes_data_and_never_overrides_or_follows_it(run_filter, tmp_path):
    header, settings = "date,location,value\n", 'history = "h.csv"'
    history = header + "2023-12-30,06,4\n2024-01-06,06,99\n2024-01-27,06,99\n2023-12-30,US,9\n"
    first = run_filter(
        header + "2024-01-06,06,7\n", settings, history=history, out=tmp_path / "out"
    )
    assert list(first.measured["cases"]) == [4, 7]
    assert first.measured["date"][0] == pd.Timestamp("2023-12-30")
    for rows, expected in (
        ("2024-01-13,06,8\n", [4, 7, 8]),
        ("2024-01-06,06,6\n2024-01-13,06,8\n", [4, 6, 8]),
    ):
        continued = run_filter(header + rows, settings, history=history, from_=first)
        assert list(continued.measured["cases"]) == expected
    (tmp_path / "h.csv").unlink()
    assert polyfilter.load_result(tmp_path / "out") == first


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"locations": "location,people\n06,5\n"}, "no column 'population'"),
        ({"locations": "location,population\n06,5\n06,6\n"}, "line 3.*'06' has two values"),
        ({"locations": "location,population\n06,5\nUS,NA\n"}, "no value for the series 'US'"),
        ({"locations": "location,population\n06,many\nUS,4\n"}, "line 2"),
        ({"settings": 'select = { location = "6" }'}, "no row has '6'"),
        ({"settings": 'history = "absent.csv"'}, "absent.csv: cannot be read"),
        ({"settings": "as_of = 3"}, "must be a date"),
    ],
)
def test_invalid_hub_file_is_rejected(run_filter, options, message):
    with pytest.raises(polyfilter.InputError, match=message):
        run_filter(TARGET_DATA, **options)
